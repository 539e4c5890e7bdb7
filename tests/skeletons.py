"""Fill the public sets' real sidecars with simulated signals in their real formats."""

import shutil

import mne
import numpy as np
import pandas as pd
import pybv
import soundfile
from eeglabio.raw import export_set
from scipy import signal
from scipy.io import loadmat, savemat

from mne_dnnencoder.datasets._speech import loudness_contour

SUBJECTS = {"ds003516": "003", "ds004015": "002", "ds006434": "dichotic03"}
TASKS = {"ds003516": "*", "ds004015": "*", "ds006434": "*exp2DichoticCortex"}


def _read(path):
    return pd.read_csv(path, sep="\t", encoding="utf-8-sig")


def fill(folder, name, root):
    """Write one listener's first trials, in which the attended talker drives the EEG."""
    shutil.copytree(folder / name / "skeleton", root, copy_function=shutil.copyfile)
    for directory in (root, *filter(lambda path: path.is_dir(), root.rglob("*"))):
        directory.chmod(0o755)
    events = next((root / f"sub-{SUBJECTS[name]}" / "eeg").glob(f"{TASKS[name]}_events.tsv"))
    stem, rows = str(events).removesuffix("events.tsv"), _read(events)
    names = list(_read(f"{stem}channels.tsv")["name"])
    rng = np.random.default_rng(0)
    (root / "stimuli").mkdir()
    if name == "ds006434":
        rows = rows[rows["value"] == 1][:4]
        (root / "stimuli" / "exp2Dichotic").mkdir()
        chapters = {}
        for chapter in range(30):
            chapters[chapter] = np.array([loudness_contour(64, rate, rng) for rate in (4, 5)])
            if chapter in set(rows["chapter_ind"]):
                levels = np.array(
                    [
                        np.interp(np.arange(1_562_500) / 24414.0625, np.arange(32_000) / 500, c)
                        for c in chapters[chapter]
                    ]
                )
                file = root / "stimuli" / "exp2Dichotic" / f"wrinkle_alchemyst{chapter:03d}.wav"
                soundfile.write(file, (levels * rng.uniform(-1, 1, levels.shape)).T, 24414)
        heard = [(row.onset, chapters[row.chapter_ind][row.att_story]) for row in rows.itertuples()]
    else:
        # Both chosen listeners attend to the right, which is story 2.
        stories = {(s, b): loudness_contour(602, 3.5 + s, rng) for s in (1, 2) for b in (1, 2)}
        for (story, block), contour in stories.items():
            if name == "ds003516":
                onsets = np.diff(signal.savgol_filter(contour, 21, 2), prepend=0).clip(0)
                savemat(root / "stimuli" / f"sig{story}_{block}.mat", {f"sig{story}": onsets})
                stories[story, block] = onsets
            else:
                slow = signal.resample_poly(contour, 16, 125)[:, None]
                savemat(
                    root / "stimuli" / f"Mirkovic2016_{story}_{block}.mat", {"env_resampled": slow}
                )
        heard = [(rows["onset"][rows["value"] == "StartTrigger"].iloc[0], stories[2, 1][:100_000])]
    n_times = round(heard[-1][0] * 500) + len(heard[-1][1])
    data = rng.standard_normal((len(names), n_times), np.float32)
    field = rng.normal(size=len(names))
    for onset, drive in heard:
        response = np.convolve(drive - drive.mean(), np.r_[np.zeros(40), np.hanning(30)])[
            : len(drive)
        ]
        start = round(onset * 500)
        data[:, start : start + len(drive)] += np.outer(field, 0.05 * response / response.std())
    if name == "ds006434":
        pybv.write_brainvision(
            data=1e-5 * data,
            sfreq=500,
            ch_names=names,
            fname_base=f"{stem}eeg".split("/")[-1],
            folder_out=events.parent,
        )
    else:
        _write_eeglab(stem, 1e-5 * data, names)
    return root


def _write_eeglab(stem, data, names):
    """Write a .set file with its samples beside it in a .fdt file."""
    export_set(f"{stem}eeg.set", data[:, :10], 500.0, names)
    header = {k: v for k, v in loadmat(f"{stem}eeg.set").items() if not k.startswith("__")}
    header |= {
        "data": f"{stem}eeg.fdt".split("/")[-1],
        "pnts": data.shape[1],
        "xmax": (data.shape[1] - 1) / 500,
    }
    savemat(f"{stem}eeg.set", header)
    (1e6 * data.T).astype("<f4").tofile(f"{stem}eeg.fdt")


def empty_raw(names, n_times):
    """Stand in for a recording of which only the length matters."""
    return mne.io.RawArray(
        np.broadcast_to(0.0, (len(names), n_times)), mne.create_info(names, 500.0, "eeg")
    )
