import torch

from iwae.base.cpu_tuning import fastest_products


def test_products_stay_float32_and_the_users_setting_is_kept():
    a, b = torch.randn(2, 3, 200, 200, generator=torch.Generator().manual_seed(0))
    try:
        for setting in ("high", "highest"):
            torch.set_float32_matmul_precision(setting)
            with fastest_products(a.device):
                product = a @ b
            assert torch.get_float32_matmul_precision() == setting
    finally:
        torch.set_float32_matmul_precision("highest")
    assert (product - a.double() @ b.double()).abs().max() < 2e-4  # bfloat16 would give 0.1
