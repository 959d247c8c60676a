from iwae.pipeline.resume_files import release_scores, scores_file


def test_a_report_releases_only_the_scores_of_its_own_model(tmp_path, monkeypatch):
    monkeypatch.setenv("IWAE_RESUME_DIR", str(tmp_path))
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    ours.write_text("weights")
    theirs.write_text("other weights")
    scores = [scores_file(key, model) for key, model in (("a", ours), ("b", ours), ("c", theirs))]
    for path in scores:
        path.touch()
    release_scores(ours)
    assert [path.exists() for path in scores] == [False, False, True]
