"""The paper's training: Nadam steps on one-minute blocks, with early stopping."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Any

import numpy as np

from ..._messages import progress
from ..._model_selection.folds import Fold, Piece
from ..._numerics.signals import true_runs, window
from ..._trials.scratch import Kept, Scratch
from ..backend import keras, single_precision, tf
from ..inputs import draw_inputs
from ..network import HiddenLayers
from ..overlap import overlap_average
from ..scaling import BLOCK_SECONDS
from ..study import Study
from .landmarks import MOST_INPUTS, Landmarks

_STEPS_BETWEEN_CHECKS = (10, 200)  # the weights move most at first
_N_PROBED_OUTPUTS, _N_PROBED_DIRECTIONS = 48, 12

type Weights = tuple[np.ndarray, np.ndarray, np.ndarray]  # hidden, output kernel and bias


@dataclass(frozen=True)
class Block:
    """Up to a minute of one trial, and the input samples that its lags reach."""

    presentation: int
    start: int
    eeg: Kept  # (n_channels, n_times), NaN in bad and flat channels
    weights: np.ndarray  # (n_times,), zero where masked


def _compute_slope(prediction: Any, eeg: Any) -> Any:
    """Return the derivative of log-cosh by the prediction, which is zero where ``eeg`` is NaN."""
    return tf.where(tf.math.is_nan(eeg), 0.0, tf.tanh(prediction - eeg))


class Trainer:
    """A network in training. Steps use landmarks where the network allows."""

    @single_precision()
    def __init__(
        self,
        layers: HiddenLayers,
        shape: tuple[int, int],
        landmarks: Landmarks | None,
        seed: int,
        learning_rate: float,
    ) -> None:
        self.layers, self.landmarks = layers, landmarks
        self.n_lags, self.n_channels = shape
        self.rng = np.random.default_rng(seed)
        n_outputs = self.n_lags * self.n_channels
        limit = np.sqrt(6 / (layers.n_hidden + n_outputs))  # Glorot's
        self.variables = [
            keras.Variable(np.asarray(value, np.float32))
            for value in (
                layers.initial_weights(seed),
                self.rng.uniform(-limit, limit, (layers.n_hidden, n_outputs)),
                np.zeros(n_outputs),
            )
        ]
        self.optimizer = keras.optimizers.Nadam(learning_rate)
        self.optimizer.build(self.variables)
        self.n_steps = self._next_check = 0
        matrix, vector = tf.TensorSpec([None, None]), tf.TensorSpec([None])
        gradients = self._exact if landmarks is None else self._through_landmarks
        signature = [matrix, matrix, vector] + [matrix] * (landmarks is not None)
        self._gradients = tf.function(gradients, input_signature=signature, autograph=False)
        self._step = tf.function(
            lambda *block: self.optimizer.apply(gradients(*block), self.variables),
            input_signature=signature,
            autograph=False,
        )

    @property
    def weights(self) -> Weights:
        """Copy the weights, in the layout of `overlap_average`."""
        hidden, kernel, bias = (variable.numpy() for variable in self.variables)
        kernel = kernel.reshape(len(kernel), self.n_channels, -1).transpose(2, 0, 1)
        return hidden, kernel.copy(), bias.reshape(self.n_channels, -1).T.copy()

    def step(self, z: np.ndarray, eeg: np.ndarray, weights: np.ndarray) -> None:
        """Take one step on a block; ``z`` starts ``n_lags - 1`` samples before it."""
        if self.landmarks is not None and self.n_steps == self._next_check:
            self.landmarks.refresh(self._probe)
            self._next_check += np.clip(self.n_steps // 2, *_STEPS_BETWEEN_CHECKS)
        self._step(*self._arguments(z, eeg, weights))
        self.n_steps += 1

    def gradients(self, *block: np.ndarray) -> list[np.ndarray]:
        """Give the gradients that `step` would follow."""
        return [tensor.numpy() for tensor in self._gradients(*self._arguments(*block))]

    def _arguments(self, z: np.ndarray, eeg: np.ndarray, weights: np.ndarray) -> list[Any]:
        shares = weights / (weights.sum() * self.n_channels)
        arguments = [z.T, eeg, shares]
        if self.landmarks is not None:
            arguments = [self.landmarks.inputs.T, eeg, shares, self.landmarks.signals(z)]
        return [np.asarray(argument, np.float32) for argument in arguments]

    def _outputs(self, samples: Any) -> Any:
        hidden, kernel, bias = (variable.value for variable in self.variables)
        outputs = tf.tanh(tf.nn.bias_add(self.layers(hidden, samples) @ kernel, bias))
        return tf.reshape(outputs, (-1, self.n_channels, self.n_lags))

    def _exact(self, samples: Any, eeg: Any, shares: Any) -> list[Any]:
        with tf.GradientTape() as tape:
            outputs = tf.transpose(self._outputs(samples), (1, 0, 2))
            total = tf.signal.overlap_and_add(outputs, 1)
            prediction = total[:, self.n_lags - 1 : tf.shape(samples)[0]] / self.n_lags
        slope = _compute_slope(prediction, eeg) * shares
        return list(tape.gradient(prediction, [v.value for v in self.variables], slope))

    def _through_landmarks(self, landmarks: Any, eeg: Any, shares: Any, signals: Any) -> list[Any]:
        """Convolve by overlap-save; the adjoint is written out, as autodiff's is slow."""
        n_fft = 2 ** int(np.ceil(np.log2(3 * self.n_lags)))
        hop, n_times = n_fft - self.n_lags + 1, tf.shape(eeg)[1]
        extra = -n_times % hop
        with tf.GradientTape() as tape:
            kernels = self._outputs(landmarks) / self.n_lags

        # Complex numbers travel as pairs of reals, which multiply five times faster.
        def spectra(blocks: Any) -> Any:
            return tf.transpose(tf.signal.rfft(blocks, [n_fft]), (2, 0, 1))

        def as_pairs(values: Any) -> Any:
            shape = tf.shape(values)
            return tf.reshape(tf.bitcast(values, tf.float32), (shape[0], shape[1], -1))

        def waves(pairs: Any) -> Any:
            shape = (n_fft // 2 + 1, self.n_channels, -1, 2)
            values = tf.bitcast(tf.reshape(pairs, shape), tf.complex64)
            return tf.signal.irfft(tf.transpose(values, (1, 2, 0)), [n_fft])

        # Each block's context wraps round to its end, so the valid output comes first.
        within = np.roll(np.arange(n_fft, dtype=np.int32), 1 - self.n_lags)
        rows = tf.range(0, n_times, hop)[:, None] + within
        blocks = tf.gather(tf.pad(signals, [(0, extra), (0, 0)]), rows)
        inputs = spectra(tf.transpose(blocks, (2, 0, 1)))
        inputs = as_pairs(tf.concat([inputs, 1j * inputs], 2))
        inputs = tf.reshape(inputs, (n_fft // 2 + 1, 2 * tf.shape(signals)[1], -1))
        responses = as_pairs(spectra(tf.transpose(kernels, (1, 0, 2))))
        prediction = waves(responses @ inputs)[..., :hop]
        target = tf.reshape(tf.pad(eeg, [(0, 0), (0, extra)]), tf.shape(prediction))
        shares = tf.reshape(tf.pad(shares, [(0, extra)]), (-1, hop))
        slope = as_pairs(spectra(_compute_slope(prediction, target) * shares))
        back = waves(tf.matmul(slope, inputs, transpose_b=True))[..., : self.n_lags]
        sources = [variable.value for variable in self.variables]
        return list(tape.gradient(kernels, sources, tf.transpose(back, (1, 0, 2))))

    def _probe(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Sample outputs, and their derivatives along random moves of hidden weights."""
        weights, kernel, bias = (variable.numpy() for variable in self.variables)
        chosen = self.rng.integers(len(bias), size=_N_PROBED_OUTPUTS)
        hidden = self.layers.activations(weights, z)
        outputs = np.tanh(hidden @ kernel[:, chosen] + bias[chosen]).astype(float)
        moves = [hidden]  # the derivatives by the output weights
        for own in np.split(chosen, _N_PROBED_DIRECTIONS):
            step = 1e-3 * self.rng.standard_normal(len(weights), np.float32)
            moves.append((self.layers.activations(weights + step, z) - hidden) @ kernel[:, own])
        changes = np.hstack(moves[1:]) * (1 - outputs**2)
        return outputs, np.hstack([x / (x.std(0).mean() or 1) for x in (hidden, changes)])


def train_on_blocks(
    layers: HiddenLayers,
    study: Study,
    fold: Fold,
    standardise: Callable[[np.ndarray], np.ndarray],
    *,
    seed: int,
    max_epochs: int,
    patience: int,
    learning_rate: float,
) -> tuple[Weights, dict[str, list[float]], int]:
    """Train until the validation loss stops falling; give the best weights."""
    trains_on = fold.before_stopping().trains_on
    training, validation = blocks(study, trains_on), blocks(study, fold.stops_on)
    first, last = study.lags[-1], study.lags[0]
    inputs = [standardise(x) for x in study.inputs]
    landmarks = None
    if layers.memoryless and len(inputs[0]) <= MOST_INPUTS:
        spans = [(standardise(x), weights) for x, weights in study.spans(trains_on)]
        ends = np.hstack([np.c_[z.min(1), z.max(1)] for z in inputs])
        landmarks = Landmarks(draw_inputs(spans, 50_000), ends.min(1), ends.max(1))
    shape = len(study.lags), len(study.volts)
    trainer = Trainer(layers, shape, landmarks, seed, learning_rate)

    def context(block: Block) -> np.ndarray:
        stop = block.start + len(block.weights)
        return window(inputs[block.presentation], block.start - first, stop - last)

    def true_loss(chosen: list[Block], weights: Weights) -> float:
        total = 0.0
        for _, group in groupby(chosen, lambda b: (b.presentation, b.start, len(b.weights))):
            same = list(group)
            hidden = layers.activations(weights[0], context(same[0]))
            prediction = overlap_average(hidden, *weights[1:])
            for block in same:
                error = np.abs(prediction - block.eeg(), dtype=float)
                total += np.nanmean(error + np.log1p(np.exp(-2 * error)), 0) @ block.weights
        return float(total / sum(block.weights.sum() for block in chosen) - np.log(2))

    history: dict[str, list[float]] = {"training": [], "development": []}
    best, best_epoch = trainer.weights, 0
    for epoch in (bar := progress(range(max_epochs), "Training")):
        for index in trainer.rng.permutation(len(training)):
            block = training[index]
            trainer.step(context(block), block.eeg(), block.weights)
        weights = trainer.weights
        # The true loss of every training block would cost more than the epoch.
        history["training"].append(true_loss(training[: len(validation)], weights))
        history["development"].append(true_loss(validation, weights))
        if not np.isfinite(history["development"][-1]):
            raise RuntimeError("Training diverged. Lower learning_rate.")
        bar.set_postfix(validation=f"{history['development'][-1]:.6f}", refresh=False)
        if np.argmin(history["development"]) == epoch:
            best, best_epoch = weights, epoch
        elif epoch - best_epoch >= patience:
            break
    bar.close()
    return best, history, best_epoch


def blocks(study: Study, chosen: Callable[[Piece], bool]) -> list[Block]:
    """Cut the chosen pieces of every trial into blocks of up to a minute."""
    size = round(BLOCK_SECONDS * study.sfreq)
    n_values = len(study.volts) * sum(w.sum(dtype=float) for _, w in study.spans(chosen))
    scratch, found = Scratch(4 * n_values), []
    for index, pieces in enumerate(study.pieces):
        wanted = np.zeros(len(study.weights[index]), bool)
        for piece in filter(chosen, pieces):
            wanted[piece.start : piece.stop] = True
        spans = [
            slice(*ends)
            for start, stop in true_runs(wanted)
            for ends in pairwise(np.linspace(start, stop, -((start - stop) // size) + 1, dtype=int))
        ]
        for eeg, weights in study.recordings(index, "log-cosh") if spans else []:
            if not (is_good := eeg.any(1)).any():
                continue
            eeg = np.where(is_good[:, None], eeg, np.nan)
            found += [
                Block(index, span.start, Kept(scratch, eeg[:, span].copy()), weights[span] * 1.0)
                for span in spans
                if weights[span].any()
            ]
    return sorted(found, key=lambda block: (block.presentation, block.start))
