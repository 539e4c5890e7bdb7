"""
Draw the figures of the encoder paper
=====================================

Figures 3 to 7 of :cite:t:`detaillez2019`, on a simulated study with the published
latencies. The paper's recordings are private, so these are not its results.
"""

# %%
import mne

import mne_dnnencoder as dnn

mne.set_log_level("WARNING")
trials, _ = dnn.datasets.simulate_trials(
    n_listeners=10, snr=-18, nonlinearity=0.5, attend="listener", kind="feature", rng=0
)
encoder = dnn.EncoderDNN(rng=0)
cv = dnn.cross_validate_encoder(encoder, trials, n_repeats=2, control=True)

# %%
# The paper tests over folds, which finds differences where there are none
# (:ref:`departures`). We test over listeners, and fit each of them once for all tests.
listeners = dnn.fit_listeners(encoder, trials)

# %%
# Figures 3 and 4: the spectrum of the response to each stream, and its map at 5 Hz.
spectra = dnn.response_spectrum(cv)
figure = dnn.viz.plot_spectra(spectra, dnn.compare_streams(listeners, trials, response="spectrum"))
figure = dnn.viz.plot_spectrum_topomaps(spectra, freq=5)

# %%
# Figures 5 and 6: click responses over the scalp, and at Cz beside the control model.
clicks = dnn.click_response(cv)
comparison = dnn.compare_streams(listeners, trials)
figure = dnn.viz.plot_click_layout(clicks)
figure = dnn.viz.plot_click(clicks, comparison, control=dnn.click_response(cv.control))
comparison

# %%
# A sweep separates the linear response from its harmonics. Their RMS relative to the first is
# the harmonic distortion. A network has some even if the brain is linear, so test it
# (:ref:`sphx_glr_auto_examples_plot_4_is_it_nonlinear.py`).
kernels = dnn.sweep_response(cv, n_orders=5)
figure = dnn.viz.plot_kernels(kernels, harmonics=True)
kernels.harmonic_distortion

# %%
# Figure 7 expresses the same responses in powers of the input, as Hammerstein kernels. Powers are
# nearly collinear, so the paper's percentage, ``rms_ratio``, is unstable and can exceed 100 %.
figure = dnn.viz.plot_kernels(kernels)
kernels.rms_ratio
