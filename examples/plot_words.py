"""
What do words add to sound?
===========================

Surprising words tend to be spoken louder, so a response to surprisal may only be one to
loudness. Here one model takes both, and tells what each explains that the other cannot.
"""

# %%
# Five simulated listeners hear four stories. Their EEG follows the envelope, and has a
# negativity 400 ms after surprising words. It does not follow word length.
import mne
import numpy as np
from scipy import signal

import mne_dnnencoder as dnn

mne.set_log_level("WARNING")
rng, sfreq, n_times = np.random.default_rng(0), 32, 32 * 60
info = mne.create_info(["Fz", "Cz", "Pz", "Oz"], sfreq, "eeg").set_montage("biosemi64")
lags = np.arange(0, 0.7, 1 / sfreq)
to_sound = np.exp(-(((lags - 0.1) / 0.04) ** 2)) - np.exp(-(((lags - 0.19) / 0.05) ** 2))
to_surprise = -np.exp(-(((lags - 0.4) / 0.1) ** 2))

stories, responses = [], []
for _ in range(4):
    onsets = np.cumsum(rng.uniform(0.2, 0.55, 145))
    surprisal = rng.gamma(4, 1.5, len(onsets))
    impulses = np.bincount(np.round(onsets * sfreq).astype(int), surprisal, n_times)
    envelope = (5 + signal.lfilter(np.hanning(8), 2, impulses)) * rng.lognormal(0, 0.5, n_times)
    sound = np.outer([1, 1, 0.4, 0.1], signal.lfilter(to_sound, 5, envelope))
    meaning = np.outer([0.2, 0.7, 1, 0.5], signal.lfilter(to_surprise, 2, impulses))
    responses.append(1e-6 * (sound + meaning))
    # Yours would be {"audio": "story.wav", "words": dnn.read_stimulus_events(...), ...}.
    sources = {
        "envelope": envelope,
        "words": dnn.StimulusEvents(onsets),
        "surprisal": dnn.StimulusEvents(onsets, values=surprisal),
        "length": dnn.StimulusEvents(onsets, values=rng.poisson(2 + surprisal / 2)),
    }
    stories.append({"attended": sources})

raws = [mne.io.RawArray(x + 6e-6 * rng.normal(size=x.shape), info) for x in responses * 5]
trials = dnn.Trials(raws, stories * 5, subject=np.repeat([*"abcde"], 4).tolist())

# %%
# Name the predictors in ``feature``. Each gets a penalty of its own, and useless ones get
# larger ones. Without plain word onsets, the response to surprisal would include theirs.
encoder = dnn.EncoderTRF(feature=list(sources), tmax={"surprisal": 0.8}).fit(trials)
{name: round(alpha, 2) for name, alpha in encoder.alpha_.items()}

# %%
# Each predictor's response is an :class:`mne.Evoked`: here in volts for each bit of surprisal.
evoked = dnn.click_response(encoder, feature="surprisal")["attended"]
figure = evoked.plot(titles="Surprisal (simulated)")

# %%
# Leave each predictor out in turn, and see how much held-out correlation is lost. Surprisal and
# length are tested beyond their own onsets, whether or not ``feature`` lists those.
table = dnn.unique_variance(encoder, trials, rng=0)
figure = dnn.viz.plot_unique_variance(table)
table.groupby("feature", sort=False)[["group_delta_r", "group_p"]].first()

# %%
# Word length goes with surprisal and with loudness, but adds nothing to them. Last, does
# each listener follow the speech at all?
dnn.evaluate_tracking(encoder, trials, rng=0)
