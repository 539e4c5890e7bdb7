"""The paper's network as anyone would write it in Keras, to check ours against."""

import numpy as np

from mne_dnnencoder._encoding.backend import keras, tf


class LiteralNetwork:
    def __init__(self, n_inputs, n_channels, n_lags, seed=0):
        self.n_channels, self.n_lags = n_channels, n_lags
        widths = (4, 8, 12, 16, 20, n_lags * n_channels)
        layers = [
            keras.layers.Dense(
                width, "tanh", kernel_initializer=keras.initializers.GlorotUniform(seed + i)
            )
            for i, width in enumerate(widths)
        ]
        self.model = keras.Sequential([keras.Input((n_inputs,)), *layers])
        self.optimizer = keras.optimizers.Nadam(0.002)
        self.step = tf.function(self._step, autograph=False, reduce_retracing=True)
        self.forward = tf.function(self._forward, autograph=False, reduce_retracing=True)

    @classmethod
    def like(cls, encoder):
        n_lags, _, n_channels = encoder.output_kernel_.shape
        network = cls(len(encoder.input_mean_), n_channels, n_lags)
        network.set(encoder.hidden_weights_, encoder.output_kernel_, encoder.output_bias_)
        return network

    def set(self, hidden, kernel, bias):
        shapes = [w.shape for w in self.model.get_weights()[:-2]]
        parts = np.split(hidden, np.cumsum([np.prod(shape) for shape in shapes])[:-1])
        weights = [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]
        output = [kernel.transpose(1, 0, 2).reshape(20, -1), bias.ravel()]
        self.model.set_weights(weights + output)

    def _forward(self, samples):
        """Map (n_times, n_inputs) to the samples that all lags reach, time first."""
        n_times = tf.shape(samples)[0]
        outputs = tf.reshape(self.model(samples), (-1, self.n_channels))
        landing = tf.reshape(tf.range(n_times)[:, None] + tf.range(self.n_lags), [-1])
        total = tf.math.unsorted_segment_sum(outputs, landing, n_times + self.n_lags - 1)
        return total[self.n_lags - 1 : n_times] / self.n_lags

    def loss(self, samples, target):
        return tf.reduce_mean(keras.losses.log_cosh(target, self._forward(samples)))

    def gradients(self, samples, target):
        with tf.GradientTape() as tape:
            loss = self.loss(samples, target)
        return tape.gradient(loss, self.model.trainable_variables)

    def _step(self, samples, target):
        self.optimizer.apply(self.gradients(samples, target), self.model.trainable_variables)

    def fit(self, training, development, patience=10, max_epochs=500, seed=0):
        """Train on lists of (samples, target) blocks, and restore the best weights."""
        rng, best, waited = np.random.default_rng(seed), (np.inf, None), 0
        for _ in range(max_epochs):
            for index in rng.permutation(len(training)):
                self.step(*training[index])
            loss = np.mean([self.loss(*block) for block in development])
            waited = 0 if loss < best[0] else waited + 1
            if not waited:
                best = loss, self.model.get_weights()
            if waited == patience:
                break
        self.model.set_weights(best[1])
        return self
