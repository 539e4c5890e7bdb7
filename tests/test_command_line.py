import json
import re
import subprocess
import sys
from pathlib import Path

import mne
import numpy as np
import pandas as pd
import pytest
from studies import dtu_trials, validate_bids

import mne_dnnencoder as dnn
from mne_dnnencoder._pipeline.cli import main
from mne_dnnencoder._pipeline.derivative import Derivative

SMALL = {"n_listeners": 2, "n_trials": 4, "n_channels": 6, "sfreq": 32, "kind": "feature", "rng": 0}


def table(folder, name):
    return pd.read_csv(folder / f"desc-{name}_table.tsv", sep="\t")


@pytest.mark.slow
def test_demo(tmp_path):
    command = [
        Path(sys.executable).with_name("mne-dnnencoder"),
        "demo",
        tmp_path,
        "--nulls",
        "2",
        "--quiet",
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == (f"The report is {tmp_path / 'report.html'}\n", "")
    page = (tmp_path / "report.html").read_text()
    assert "Simulated recordings of 8 listeners" in page and "against 2 surrogates" in page
    assert not re.search(r'<(script|link|img)[^>]*(src|href)="(?!data:)', page)
    r = table(tmp_path, "scores").groupby("model")["r"].mean()
    assert r["network"] > r["ridge"] > 0.03 > r["control"]
    assert table(tmp_path, "comparisons")["least p"].iloc[[0, 1, 3]].lt(0.05).tolist() == [
        True,
        True,
        False,
    ]
    record = json.loads((tmp_path / "settings.json").read_text())
    assert record["settings"]["seed"] == 0 and record["versions"]["mne"] == mne.__version__
    assert dnn.read_encoder(tmp_path / "encoder.npz").streams_ == ["attended", "unattended"]
    assert len(mne.read_evokeds(tmp_path / "desc-kernels_ave.fif")) == 10
    validate_bids(tmp_path)


@pytest.mark.slow
def test_real_eeg(real_data, tmp_path):
    out = tmp_path / "out"
    root = dnn.write_bids(dtu_trials(real_data), tmp_path / "bids")
    assert main(["run", str(root), str(out), "--nulls", "0", "--quiet"]) == 0
    r = table(out, "scores").pivot_table("r", "subject", "model")
    assert (r["network"] - r["control"]).mean() > 4 * (r["network"] - r["control"]).sem()
    (click,) = mne.read_evokeds(out / "desc-networkClick_ave.fif")
    channel, latency = click.get_peak(tmax=0.2, mode="pos")
    assert re.fullmatch("(F|FC|C)[z1-4]", channel), (channel, latency)
    cv = dnn.read_cross_validation(out / "cross_validation.npz")
    assert cv.test_spans == [[(640 * n, 640 * (n + 1), n) for n in range(5)]] * 80


@pytest.mark.slow
def test_the_papers_protocol(tmp_path):
    out = tmp_path / "out"
    root = dnn.datasets.simulate_bids(tmp_path / "bids", **SMALL)
    options = ["--protocol", "paper", "--repeats", "2", "--tmax", "0.2", "--quiet"]
    assert main(["run", str(root), str(out), *options]) == 0
    cv = dnn.read_cross_validation(out / "cross_validation.npz")
    assert (cv.estimator.solver, cv.estimator.scaling, len(cv.models)) == ("nadam", "block", 4)
    assert set(table(out, "comparisons")["test"]) == {"paper"}
    assert "robust SDs" not in (out / "report.html").read_text()
    assert "not valid for inference" in (out / "report.html").read_text()


@pytest.mark.slow
def test_markup_stays_text(tmp_path):
    out = tmp_path / "out"
    trials, _ = dnn.datasets.simulate_trials(**SMALL)
    evil = "<b>$\\x$"
    raws = [
        mne.io.RawArray(x, trials.info).rename_channels({"Cz": evil}) for x in trials.get_data()
    ]
    for raw in raws:
        raw.info["bads"] = [evil]
    metadata = pd.DataFrame({"<i>note": "<script>boo()</script>"}, index=range(8))
    root = dnn.write_bids(
        dnn.Trials(raws, trials.stimuli, subject=list("aaaabbbb"), metadata=metadata),
        tmp_path / "bids",
    )
    for file in (root / "stimuli").glob("*001*"):
        file.rename(file.with_stem("=<u>x"))
    for events in root.rglob("*events.tsv"):
        events.write_text(events.read_text().replace("stimulus-001", "=<u>x"))
    assert main(["run", str(root), str(out), "--nulls", "0", "--quiet"]) == 0
    page = (out / "report.html").read_text()
    assert "boo()" not in page and table(out, "trials")["<i>note"][0] == "<script>boo()</script>"
    for markup in ("<b>$", "<u>x"):
        assert markup not in page and markup.replace("<", "&lt;").replace(">", "&gt;") in page
    assert table(out, "trials")["attended"][0] == "'=<u>x.npy"


@pytest.mark.slow
def test_words_are_decoded_without_noise(tmp_path, capsys):
    out = tmp_path / "out"
    root = dnn.datasets.simulate_bids(tmp_path / "bids", **SMALL | {"kind": "audio"}, duration=15)
    rng = np.random.default_rng(0)
    for sound in (root / "stimuli").glob("*.wav"):
        words = pd.DataFrame({"onset": np.sort(rng.uniform(0, 14, 30)), "duration": 0.1})
        words.to_csv(sound.with_name(f"{sound.stem}_words.tsv"), sep="\t", index=False)
    run = ["run", str(root), str(out), "--feature", "envelope", "words", "--quiet"]
    for options in (["--snrs", "0"], ["--noises", "white"]):
        assert main([*run, *options]) == 1
        assert "['words'] do not come from it" in capsys.readouterr().err
        assert not out.exists()
    assert main([*run, "--only", "decoder"]) == 0
    assert set(table(out, "decisions")["reference"]) == {"clean"}


@pytest.mark.slow
def test_nothing_is_overwritten_and_errors_come_first(tmp_path, capsys):
    root = dnn.datasets.simulate_bids(tmp_path / "bids", **SMALL)
    out = tmp_path / "out"
    for options, message in [
        ([root, root, "--overwrite"], "not from a run"),
        ([tmp_path / "nowhere", out], "no folder"),
        ([root, out, "--noises", "white"], "ready-made feature"),
        ([root, out, "--feature", "envelop"], "Did you mean 'envelope'"),
        ([root, out, "--labels", "attended=x", "unattended=y"], "--labels attended=target"),
        ([root, out, "--windows", "90"], "longest trial"),
        ([root, out, "--snrs", "0"], "--snrs has no effect without audio"),
        ([root, out, "--snrs", "0", "--noises"], "--snrs has no effect without noises"),
        ([root, out, "--audio-channel", "Erg1"], "without --correct-timing"),
        ([root, out, "--only", "decoder", "--folds", "3"], "--folds has no effect"),
        ([root, out, "--only", "encoder", "--windows", "5"], "--windows has no effect"),
        ([root, out, "--labels", "attended=attended", "--windows", "5"], "with one talker"),
        ([root, out, "--folds", "500"], "too few for 500 folds"),
    ]:
        assert main(["run", *map(str, options)]) == 1
        assert message in capsys.readouterr().err
        assert not out.exists()
    run = ["run", str(root), str(out), "--only", "decoder", "--quiet"]
    assert main(run) == 0
    (out / "notes.txt").write_text("mine")
    assert main(run) == 1
    assert main([*run, "--overwrite", "--subjects", "02", "--labels", "attended=attended"]) == 0
    assert (out / "notes.txt").exists() and not (out / "desc-decisions_table.tsv").exists()


def test_check(tmp_path, capsys):
    root = dnn.datasets.simulate_bids(
        tmp_path / "bids", **SMALL | {"snr": -5, "sfreq": 64, "blinks": 0}
    )
    command = ["check", str(root), "--report", str(tmp_path / "check.html"), "--quiet"]
    assert main(command) == 0
    assert "8 trials: plausible latency" in capsys.readouterr().out
    assert main(command) == 1
    assert main([*command, "--overwrite", "--delay", "0.5"]) == 0
    output = capsys.readouterr().out
    assert "8 trials: implausible latency" in output and "earlier than assumed" in output
    assert "implausible latency" in (tmp_path / "check.html").read_text()


def write_listeners(root, listeners):
    """Write simulated listeners, each with options of their own."""
    parts = []
    for number, options in enumerate(listeners, 1):
        small = SMALL | {"n_listeners": 1, "duration": 20, "rng": number}
        trials, _ = dnn.datasets.simulate_trials(**small | options)
        raws = [mne.io.RawArray(data, trials.info) for data in trials.get_data()]
        parts.append(dnn.Trials(raws, trials.stimuli, subject=f"0{number}"))
    return dnn.write_bids(dnn.concatenate_trials(parts), root)


def test_raw_recordings_at_two_rates(tmp_path):
    artefacts = {"mains": 5e-5, "movement": 1e-3, "reference": "Cz"}
    root = write_listeners(
        tmp_path / "bids", [{"sfreq": 500, "artefacts": artefacts}, {"sfreq": 512}]
    )
    out, filters = tmp_path / "out", ["--l-freq", "0.5", "--h-freq", "30"]
    assert main(["run", str(root), str(out), "--only", "decoder", "--quiet", *filters]) == 0
    page = (out / "report.html").read_text()
    for words in (
        "Mains hum at 50, 100, 150 Hz was removed from 4 trials",
        "were left out (4 in all",
        "The online reference (Cz)",
        "high-pass filtered at 0.5 Hz, low-pass filtered at 30 Hz and analysed at 250 Hz",
    ):
        assert words in page
    assert len(table(out, "artefacts")) == 4 and table(out, "decisions")["subject"].nunique() == 2
    assert main(["check", str(root), "--report", str(tmp_path / "check.html"), "--quiet"]) == 0


@pytest.mark.slow
def test_a_listener_who_heard_one_talker(tmp_path):
    root, out = write_listeners(tmp_path / "bids", [{}] * 4), tmp_path / "out"
    for events in root.glob("sub-04/**/*events.tsv"):
        lines = events.read_text().splitlines(keepends=True)
        events.write_text("".join(line for line in lines if "\tunattended\t" not in line))
    assert main(["run", str(root), str(out), "--nulls", "0", "--quiet"]) == 0
    assert len(mne.read_evokeds(out / "sub-03" / "sub-03_desc-networkClick_ave.fif")) == 2
    assert len(mne.read_evokeds(out / "sub-04" / "sub-04_desc-networkClick_ave.fif")) == 1
    assert set(table(out, "decisions")["subject"]) == {1, 2, 3}


def test_a_folder_has_one_run_at_a_time_and_keeps_the_users_edits(tmp_path, capsys):
    root, out = write_listeners(tmp_path / "bids", [{}]), tmp_path / "out"
    run = ["run", str(root), str(out), "--only", "decoder", "--quiet"]
    out.mkdir()
    (out / ".DS_Store").write_bytes(b"\0")
    running, waiting = Derivative(out, False), Derivative(out, False)
    running.begin()
    assert main(run) == 1 and "Another run is writing" in capsys.readouterr().err
    running.close()
    assert main(run) == 0
    with pytest.raises(FileExistsError, match="finished run"):
        waiting.begin()
    waiting.close()
    path = out / "dataset_description.json"
    description = json.loads(path.read_text())
    assert "Authors" not in description and "report.html" in (out / "README").read_text()
    description |= {"Authors": ["The hearing lab"], "License": "CC0"}
    path.write_text(json.dumps(description))
    (out / "README").write_text("Mine")
    (out / "settings.json").write_text("")
    assert main([*run, "--overwrite"]) == 0
    assert json.loads(path.read_text()) == description and (out / "README").read_text() == "Mine"
