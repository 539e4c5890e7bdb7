"""
Find out whether the nonlinearity is real
=========================================

A network shows some nonlinearity even when the brain has none. So test it.
"""

# %%
# Two simulated studies differ in one thing: the second compresses the envelope.
import mne

import mne_dnnencoder as dnn

mne.set_log_level("WARNING")
options = {"n_listeners": 8, "n_channels": 16, "sfreq": 64, "snr": -20, "kind": "feature"}
linear, _ = dnn.datasets.simulate_trials(nonlinearity=1, rng=0, **options)
compressive, _ = dnn.datasets.simulate_trials(nonlinearity=0.3, rng=0, **options)
encoder = dnn.EncoderDNN(rng=0)

# %%
# On the linear system the network's harmonic distortion, the RMS of its higher harmonics over
# that of the first, is not zero. Its held-out r also differs a little from that of the same
# network with linear units. Linear surrogates show how much of both to expect.
# Nineteen keep this page quick; use the default of 99 for a paper.
figure = dnn.viz.plot_nonlinearity(dnn.assess_nonlinearity(encoder, linear, n_nulls=19))

# %%
# With compression, the data stand clear of the surrogates.
figure = dnn.viz.plot_nonlinearity(dnn.assess_nonlinearity(encoder, compressive, n_nulls=19))

# %%
# The harmonic responses show at which orders and lags the distortion arises.
kernels = dnn.sweep_response(encoder.fit(compressive))
figure = dnn.viz.plot_kernels(kernels, harmonics=True)
kernels.harmonic_distortion

# %%
# The learned curve shows what kind of nonlinearity it is, and where the data lie on it.
figure = dnn.viz.plot_input_output(encoder, channel="Cz", lag=0.172)
