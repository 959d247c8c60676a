import copy
import subprocess
import sys

import pytest

import iwae
from iwae.base.files import read_yaml
from iwae.pipeline.parameters import Parameters
from iwae.pipeline.plan import make_plans
from iwae.training.settings import SETTING_NAMES
from tests.helpers import OBJECTIVES, ROOT

DEFAULTS = read_yaml(ROOT / "params.yaml")
TRAINING = {f"s{number}" for number in range(1, 9)}


@pytest.fixture(autouse=True)
def in_the_project(monkeypatch):
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr(sys, "path", list(sys.path))


def plans(**changes):
    values = copy.deepcopy(DEFAULTS)
    for key, value in changes.items():
        *sections, name = key.split("__")
        section = values
        for part in sections:
            section = section[part]
        section[name] = value
    return make_plans(values)


def test_params_yaml_lists_every_key_with_its_default():
    assert plans() == make_plans({})
    assert set(DEFAULTS) == {*Parameters.model_fields, *SETTING_NAMES}
    assert all(
        set(DEFAULTS[name]) == set(value)
        for name, value in Parameters().model_dump().items()
        if isinstance(value, dict)
    )


@pytest.mark.parametrize(
    ("changes", "changed"),
    [
        ({"prune__threshold": 0.1}, {"prune"}),
        ({"evaluate__samples": 7}, {"evaluate", "export"}),
        ({"schedule__s6__lr": 1e-5}, {"s6"}),
        ({"k": 5}, TRAINING),
        ({"objective": "vae"}, set()),
        ({"seed": 1}, {"init", *TRAINING}),
        ({"preset": "paper"}, {"evaluate", "export", *TRAINING} - {"s1", "s2"}),
        ({"diagnostics__gap": True}, {"ais", "gap"}),
        ({"continue_with": ["iwae"]}, {"continue_iwae"}),
    ],
    ids=lambda value: str(sorted(value)),  # a set's own order differs between workers
)
def test_a_parameter_changes_only_the_plans_that_it_affects(changes, changed):
    before, after = plans(), plans(**changes)
    assert {name for name in after if after[name] != before.get(name)} - {"report"} == changed


def test_presets_recipes_and_given_values():
    assert plans()["report"]["epochs"] == [1, 3, 3, 3, 3, 3, 3, 3]
    assert (plans(preset="paper")["s8"]["epochs"], plans(preset="paper")["evaluate"]["samples"]) == (2187, 5000)
    assert plans(recipe="paper")["s2"]["lr"] == pytest.approx(1e-3 * 10 ** (-1 / 7))
    continued = plans(schedule__s8__epochs=500, k=5, objective="dreg", continue_with=["vae", "iwae"])
    assert [
        (continued[name]["epochs"], continued[name]["settings"]["k"])
        for name in ("s8", "continue_vae", "continue_iwae")
    ] == [(500, 5), (500, 1), (500, 50)]
    assert len({str(plans(k=8, layers=2, objective=name)["s1"]) for name in OBJECTIVES}) == 8


def test_the_fast_recipe_grows_to_the_users_k_and_shares_its_early_stages():
    few, many = (plans(recipe="fast", preset="paper", k=k) for k in (5, 50))
    for planned, k in ((few, 5), (many, 50)):
        samples = [planned[name]["settings"]["k"] for name in sorted(TRAINING)]
        assert samples == sorted(samples) and samples[0] < samples[-1] == k
    assert few["s1"] == many["s1"]
    assert [many[name]["epochs"] for name in sorted(TRAINING)] == [s.epochs for s in iwae.paper_schedule("fast")]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"k": 0}, "k is 0: it should be greater than or equal to 1"),
        ({"k": True}, "k is True"),
        ({"objective": "iwea"}, "objective is 'iwea'.*renyi"),
        ({"prune__treshold": 1}, "prune.treshold is not a parameter. Did you mean threshold"),
        ({"schedule__s9": {}}, "schedule.s9 is not a parameter.*s1, s2"),
        ({"schedule__s2__lr": -1}, "schedule.s2.lr is -1"),
        ({"schedule__s2__lr": float("nan")}, "schedule.s2.lr is nan"),
        ({"evaluate": 5}, "evaluate is 5.*samples"),
        ({"layers": 3}, "layers is 3.*latent"),
        ({"k": 8, "objective": "miwae", "groups": 3}, r"groups is 3.*\[1, 2, 4, 8\]"),
        ({"k": 5, "objective": "piwae"}, "k=5 is prime"),
        ({"k": 5, "resample": 6}, "resample is 6"),
        ({"alpha": 0.5}, "alpha has no effect"),
        ({"continue_with": ["dreg"]}, "continue_with.0 is 'dreg'"),
        ({"scheduler": "linear"}, "scheduler is 'linear'.*cosine"),
        ({"scheduler": {"name": "OneCycleLR", "max_lr": 0.1, "total_steps": 3}}, "OneCycleLR"),
        ({"device": "gpu"}, "device is 'gpu'"),
        ({"prior": "vmap"}, "Did you mean vamp"),
        ({"network__kind": "conv", "layers": 2}, "layers cannot apply"),
        ({"objective": "example:absent"}, "Cannot import example:absent"),
        ({"kl_weight": [[5, 1], [2, 0]]}, "rising steps"),
        ({"data__path": "absent.csv"}, "absolute path"),
        ({"data__id_column": "id"}, "id_column cannot apply to mnist"),
        ({"network__encoder": "example:Encoder"}, "both network.encoder and network.decoder"),
        ({"network__encoder": "absent:E", "network__decoder": "absent:D"}, "Cannot import absent:E"),
        ({"sead": 1}, "Did you mean seed"),
        ({"own": {"df": 5}}, "own.df has no effect"),
        ({"own": {"latent": 5}}, "own.latent has the name of an argument"),
        ({"table__draws": 3}, "table.draws has no effect"),
        ({"diagnostics__steps": 3}, "diagnostics.steps has no effect"),
        ({"lr": 0.1, "schedule": {name: {"lr": 0.2} for name in sorted(TRAINING)}}, "lr has no effect"),
    ],
    ids=str,
)
def test_bad_parameters_name_the_key(changes, message):
    with pytest.raises(iwae.IwaeError, match=message):
        plans(**changes)


def test_yaml_is_read_as_dvc_writes_it(tmp_path):
    (tmp_path / "params.yaml").write_text("lr: 1e-05\nname: no\n")
    assert read_yaml(tmp_path / "params.yaml") == {"lr": 1e-5, "name": "no"}


def test_the_cheap_stages_do_not_import_pytorch():
    code = "import sys, stages.plan, stages.ais, stages.bdmc, stages.gap, stages.units_curve, stages.impute"
    code += "; stages.plan.make_plans({})"
    result = subprocess.run(
        [sys.executable, "-c", code + "; print('torch' in sys.modules)"], capture_output=True, text=True
    )
    assert result.stdout == "False\n"


def test_a_gpu_can_be_planned_for_on_a_machine_without_one():
    assert [plans(device=name)["s1"]["device"] for name in ("cuda:1", "auto")] == ["cuda:1", "auto"]
