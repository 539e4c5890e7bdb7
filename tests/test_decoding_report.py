"""Every result of decoding can be reported."""

import html

import pandas as pd
import pytest

import mne_dnnencoder as dnn
from mne_dnnencoder._pipeline.cli import main


@pytest.mark.slow
def test_decoders_are_compared():
    trials, _ = dnn.datasets.simulate_trials(
        n_listeners=2,
        n_trials=4,
        duration=20,
        n_channels=3,
        sfreq=32,
        snr=-15,
        rng=0,
        kind="feature",
        switch_interval=12,
    )
    names = ["least-squares", "cca"]
    table = pd.concat(
        dnn.evaluate_attention(name, trials, windows=[2, 5]).assign(decoder=name) for name in names
    )
    report = dnn.make_report(
        table,
        dnn.UnsupervisedDecoder("cca").fit(trials),
        track := dnn.track_attention("cca", trials[:4]),
        dnn.evaluate_reconstruction("least-squares", trials, n_nulls=5),
        dnn.select_channels("least-squares", trials[:4], n_channels=2),
    )
    text = html.unescape(" ".join(report.get_contents()[2]))
    shares = 100 * table.query("window == 2").groupby(["decoder", "subject"])["correct"].mean()
    gain = (shares["cca"] - shares["least-squares"]).mean()
    assert f"the cca decoder's accuracy less that of least-squares was {gain:.1f} " in text
    assert f"right for {100 * track.accuracy:.1f} % of the time" in text
    assert all(
        words in text for words in ("of 2 listeners", "Fewer channels", "labelled each 60 s")
    )


@pytest.mark.slow
def test_several_decoders_on_the_command_line(tmp_path):
    size = {"n_listeners": 2, "n_trials": 4, "duration": 20, "n_channels": 4, "sfreq": 64}
    root = dnn.datasets.simulate_bids(tmp_path / "bids", snr=-5, switch_interval=12, rng=0, **size)
    out, names = tmp_path / "out", ["cca", "least-squares", "unsupervised"]
    options = "--only decoder --windows 2 5 --noises white --snrs 0 --quiet"
    options += " --level-exponent 0 --decoder"
    assert main(["run", str(root), str(out), *options.split(), *names]) == 0
    accuracy = pd.read_csv(out / "desc-cleanaccuracy_table.tsv", sep="\t").query("window == 5")
    assert list(accuracy["decoder"]) == names and accuracy["accuracy"][:2].min() > 0.75
    assert isinstance(dnn.read_decoder(out / "decoder.npz"), dnn.CCADecoder)
    assert dnn.read_decoder(out / "desc-unsupervised_decoder.npz").decoder_.alpha_ > 0
    assert len(pd.read_csv(out / "desc-livedecoding_table.tsv", sep="\t")) == 6


@pytest.mark.slow
def test_run_keeps_both_tracking_tables_and_states_the_band(tmp_path):
    size = {"n_listeners": 1, "n_trials": 3, "duration": 30, "n_channels": 4, "sfreq": 64}
    root = dnn.datasets.simulate_bids(
        tmp_path / "bids", kind="feature", switch_interval=15, rng=0, **size
    )
    options = "--tracking --no-ladder --nulls 0 --folds 2 --tmax 0.3 --windows 5 --quiet"
    options += " --l-freq 4 --h-freq 8"
    assert main(["run", str(root), str(tmp_path / "out"), *options.split()]) == 0
    for name, columns in (("tracking", {"r", "p"}), ("livedecoding", {"n_switches", "delay"})):
        assert columns <= set(pd.read_csv(tmp_path / "out" / f"desc-{name}_table.tsv", sep="\t"))
    assert "The decoded band was 4 to 8 Hz" in (tmp_path / "out" / "report.html").read_text()
