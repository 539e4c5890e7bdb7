"""
Fit a model to your Raw or Epochs
=================================

No BIDS folder is needed: a recording and the envelopes of what was heard will do.
"""

# %%
# A simulated recording stands in for yours. It has six stories of a minute, end to end.
import mne
import numpy as np

import mne_dnnencoder as dnn

mne.set_log_level("WARNING")
study, _ = dnn.datasets.simulate_trials(n_listeners=1, kind="feature", snr=-12, rng=0)
raw = mne.io.RawArray(np.hstack(study.get_data()), study.info)
events = mne.make_fixed_length_events(raw, duration=60)
heard = study.get_features()

# %%
# :class:`~mne_dnnencoder.Trials` cuts the recording at the events. Each event has a dict
# of named streams: arrays at the EEG's rate as here, or paths of audio files.
trials = dnn.preprocess(dnn.Trials(raw, heard, events=events))
trials

# %%
# Fit on five stories, and score on the sixth. Ridge is the baseline to beat.
network = dnn.EncoderDNN(rng=0).fit(trials[:5])
ridge = dnn.EncoderTRF().fit(trials[:5])
print(f"network r = {network.score(trials[5]):.3f}, ridge r = {ridge.score(trials[5]):.3f}")

# %%
# A click reveals what the model has learned, as an ordinary :class:`mne.Evoked`.
figure = dnn.click_response(network)["attended"].plot_joint(title="attended (simulated)")

# %%
# Epochs work too, and can go straight to an estimator. Their sound starts at time 0.
epochs = mne.Epochs(raw, events, tmin=0, tmax=60 - 1 / raw.info["sfreq"], baseline=None)
decoder = dnn.AttentionDecoder().fit(epochs[:5], heard[:5])
talkers = {"anna": heard[5]["attended"], "ben": heard[5]["unattended"]}
decoder.predict(epochs[5], talkers, window=15)
