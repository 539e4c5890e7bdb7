"""The neural-network encoder of de Taillez et al. (2019)."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from scipy import linalg

from .._messages import Verbose, check_choice, check_count
from .._model_selection.folds import Fold
from .._model_selection.stimulus_time import HoldOut
from .._numerics.covariance import apply_kernel, check_regressors
from .._plugins import get_plugin
from .._stimuli.predictors import Features, Lag, lag_limits
from .._trials.types import Seed
from .adaptive import PRIOR, Adaptive
from .architectures import Architecture, Dense, memory_of
from .hidden_solver import train_hidden_layers
from .inputs import InputStatistics
from .lagged import LaggedEncoder
from .memory import SMOOTHNESS_SECONDS, MemoryFrontEnd, input_levels
from .overlap import LINEAR_RANGE, overlap_average
from .readout import ALPHAS, Grid, intercept_of, smooth_grid, tune_readout
from .study import Study
from .summary import Summary, summarise
from .tanh_layers import TanhLayers
from .training_set import TrainingSet, mixed_training_set

if TYPE_CHECKING:
    from .causal_network import CausalNetwork
    from .network import HiddenLayers

# If the prediction moves by more than this variance, at an EEG variance of 0.09, log-cosh
# differs from its quadratic model by more than about 1 %, and the data are reweighted.
_REWEIGHTING_VARIANCE = 0.015
_MOST_REWEIGHTINGS = 2
_LEARNING_RATE = 0.002
_BASIS_ERROR = 2e-3  # of the predicted variance, which costs at most 0.1 % of r


class EncoderDNN(LaggedEncoder):
    """Predict EEG from speech with a network, which can bend where a TRF cannot.

    A temporal response function doubles when the sound doubles, and the brain does not.
    This network learns the curve from level to response together with the response's
    course over time [1]_. Each sample of the talkers' features passes through small dense
    layers, and then adds to every channel at every lag. The loss is log-cosh, which large
    artefacts sway little. :meth:`paper` gives the published training recipe.

    Real EEG also follows onsets and adapts. ``architecture="adaptive"`` learns that too,
    and predicts it far better; see :class:`Adaptive`.

    Parameters
    ----------
    feature : str | Feature | list | dict
        As in :class:`EncoderTRF`. The hidden layers see the first continuous predictor. The
        others, and bands with distinct responses, reach the output layer directly.
    tmin, tmax : float | dict
        The first and last lag in seconds, or by predictor. A positive lag is EEG after sound.
    architecture : "dense" | "adaptive" | str | Architecture
        The plugin that builds the hidden layers. "dense" is the paper's, without memory.
    hidden_layers : sequence of int
        The widths of the hidden layers.
    activation : str
        Their Keras activation.
    solver : "auto" | "lbfgs" | "nadam"
        "lbfgs" takes regularised steps on the pooled data. "nadam" is the paper's plain
        training on one-minute blocks. "auto" is "lbfgs", unless an architecture with
        memory is given a ``learning_rate``.
    shrinkage : float
        For "lbfgs", how strongly the network is pulled toward a linear model, or with
        memory toward its start.
    learning_rate : float
        For "nadam", the step size.
    scaling : "listener" | "block"
        "listener" uses one robust SD for each listener and channel, and standardises
        the features on the training data. "block" z-scores each minute of EEG, and
        the features over all the material, as the paper does.
    max_epochs : int
        When to stop at the latest: in passes over the data for "nadam", and in tens of
        iterations for "lbfgs".
    patience : int
        Stop after this many of those without gain in the validation loss, and restore the
        best weights. "nadam" keeps the last tenth of stimulus time aside for that. "lbfgs"
        trains on all data, and takes that loss in folds within them. With memory it
        stops once this many iterations have hardly raised the evidence, or after 60.
    margin : "auto" | float
        Seconds of further lags that are fitted before ``tmin`` and after ``tmax``, and then
        cropped. Without them the first and last lag show an edge artefact. "auto" is 0.05 if
        ``tmin`` is negative and in :func:`fit_listeners`. It is 0 otherwise, and for "nadam".
    hold_out : str | list of str | None
        Talkers whose audio is kept out of training whenever it occurs in the test data.
        By default all. Pass "attended" if the masker is looped.
    rng : int | Generator | None
        The seed of the initial weights and of the order of blocks.
    verbose : bool | str | int | None
        MNE's log level.

    Attributes
    ----------
    history_ : DataFrame
        The loss on the ``training`` data, and on the validation data (``development``, as
        the paper calls them). For "lbfgs" it is relative to predicting nothing, on the
        predictable components of the channels. With memory it is the negative log
        evidence, less that for predicting nothing.
    adaptation_ : DataFrame
        For the adaptive architecture, its exponents, and its time constants in seconds.
    best_epoch_ : int
        The row of ``history_`` whose weights were kept.
    n_parameters_ : int
        The number of weights and biases.
    info_ : Info
        The predicted channels.
    lags_ : array of int
        The lags in samples.
    bands_ : dict
        The number of inputs that each stream has.

    See Also
    --------
    EncoderTRF : The linear baseline.
    compare_encoders : What each architecture gains over it.
    cross_validate_encoder : Held-out scores, beside that baseline.
    assess_nonlinearity : Whether the curve is more than the network would invent.

    References
    ----------
    .. [1] de Taillez T, Denk F, Mirkovic B, Kollmeier B, Meyer BT (2019). Modeling
       nonlinear transfer functions from speech envelopes to encephalography with neural
       networks. doi:10.5539/ijps.v11n4p1

    Examples
    --------
    >>> trials, _ = dnn.datasets.simulate_trials(n_listeners=1, kind="feature", rng=0)
    >>> model = dnn.EncoderDNN(rng=0).fit(trials[:5])
    >>> model.score(trials[5]) > 0.1
    True
    >>> list(dnn.click_response(model))
    ['attended', 'unattended']
    """

    loss = "log-cosh"
    front_end_: MemoryFrontEnd | None = None  # for an architecture with memory

    def __init__(
        self,
        *,
        feature: Features = "envelope",
        tmin: Lag = 0.0,
        tmax: Lag = 0.596,
        architecture: str | Architecture = "dense",
        hidden_layers: Sequence[int] = (4, 8, 12, 16, 20),
        activation: str = "tanh",
        solver: str = "auto",
        shrinkage: float = 1.0,
        learning_rate: float = _LEARNING_RATE,
        scaling: str = "listener",
        max_epochs: int = 500,
        patience: int = 10,
        margin: str | float = "auto",
        hold_out: HoldOut = None,
        rng: Seed = None,
        verbose: Verbose = None,
    ) -> None:
        self.feature = feature
        self.tmin = tmin
        self.tmax = tmax
        self.architecture = architecture
        self.hidden_layers = hidden_layers
        self.activation = activation
        self.solver = solver
        self.shrinkage = shrinkage
        self.learning_rate = learning_rate
        self.scaling = scaling
        self.max_epochs = max_epochs
        self.patience = patience
        self.margin = margin
        self.hold_out = hold_out
        self.rng = rng
        self.verbose = verbose

    @classmethod
    def paper(cls, **options: Any) -> Self:
        """Make an encoder that scales and trains as the paper does, unregularised.

        Parameters
        ----------
        **options
            Any parameters of the class.

        Returns
        -------
        encoder : EncoderDNN
            With ``solver="nadam"`` and ``scaling="block"``.
        """
        options = {"solver": "nadam", "scaling": "block"} | options
        return cls(**options)

    @property
    def memoryless(self) -> bool:
        """Whether each lag's contribution depends on one input sample alone."""
        return bool(self._plugin.memoryless)

    @property
    def memory(self) -> float:
        """How many seconds back the hidden layers remember, beyond the lags."""
        return memory_of(self._plugin)

    @property
    def adaptation_(self) -> pd.DataFrame:
        """The exponents, strengths and time constants that :class:`Adaptive` has learned."""
        if not (isinstance(self._plugin, Adaptive) and self.front_end_):
            raise AttributeError('adaptation_ needs architecture="adaptive", and a call of fit.')
        return self._plugin.describe(self.hidden_weights_)

    @property
    def stops_early(self) -> bool:
        """Whether training keeps validation data aside, to decide when to stop."""
        return not self.has_readout

    @property
    def solver_(self) -> str:
        """The solver that "auto" stands for: "lbfgs" or "nadam"."""
        fitted = self.as_fitted()
        if fitted.solver != "auto":
            return fitted.solver
        # In 0.1.0, whose scripts and files still work, "auto" meant Nadam for memory.
        as_before = fitted.learning_rate != _LEARNING_RATE or hasattr(fitted, "output_kernel_")
        return "nadam" if as_before and not self.memoryless else "lbfgs"

    @property
    def has_readout(self) -> bool:
        """Whether the output layer is a regularised linear readout, which other EEG can share."""
        return self.solver_ != "nadam"

    @property
    def history_(self) -> pd.DataFrame:
        """The training and validation loss."""
        return pd.DataFrame(self.losses_).rename_axis("epoch")

    @property
    def n_parameters_(self) -> int:
        """The number of weights and biases."""
        if self.front_end_:
            parts = self.hidden_weights_, self.front_end_.mixing, self.kernel_, self.intercept_
            return sum(part.size for part in parts)
        return self.hidden_weights_.size + self.output_kernel_.size + self.output_bias_.size

    def check_parameters(self) -> None:
        """Refuse parameters that cannot work. It is called before any long work."""
        super().check_parameters()
        check_choice("solver", self.solver, ("auto", "lbfgs", "nadam"))
        check_choice("scaling", self.scaling, ("listener", "block"))
        check_count("max_epochs", self.max_epochs)
        check_count("patience", self.patience)
        if np.ndim(self.hidden_layers) != 1 or not len(self.hidden_layers):
            raise ValueError("hidden_layers must list one or more widths, as in (4, 8).")
        for width in self.hidden_layers:
            check_count("Each of hidden_layers", width)
        if not (self.learning_rate > 0 and self.shrinkage >= 0):
            raise ValueError("learning_rate must be positive, and shrinkage at least 0.")
        if isinstance(self._plugin, Adaptive):
            self._check_adaptive()
        limits = lag_limits(self.feature, self.tmin, self.tmax)
        if not self.has_readout and len(set(limits.values())) > 1:
            raise ValueError('Lags for each predictor need solver="lbfgs".')
        if self.margin_seconds and not self.has_readout:
            raise ValueError(f'margin={self.margin} needs solver="lbfgs". Use margin="auto".')
        idle, needed = ("learning_rate", "nadam") if self.has_readout else ("shrinkage", "lbfgs")
        if getattr(self, idle) != getattr(EncoderDNN(), idle):
            raise ValueError(f'{idle} has an effect only with solver="{needed}".')
        memory_of(self._plugin)
        self._layers(1)  # an unknown activation or broken plugin fails before long work

    def transform(self, inputs: np.ndarray) -> np.ndarray:
        """Give the few combinations of hidden units that the output layer reads.

        Parameters
        ----------
        inputs : array, shape (n_inputs, n_times)
            As for :meth:`respond`.

        Returns
        -------
        features : array, shape (n_features, n_times)
            Without units. After Nadam or in files of 0.1.0, all units of the last layer.
        """
        if self.front_end_:
            return self._features(self._standardise(inputs))
        hidden = self._hidden(self._standardise(inputs))
        if not hasattr(self, "hidden_mixing_"):
            return hidden.T
        mixing = self.hidden_mixing_
        return mixing.T @ hidden.T.astype(float) - (self.hidden_mean_ @ mixing)[:, None]

    def summarize(self, study: Study, shared: bool = False) -> Summary | None:
        """Boil the study down to what the search for hidden weights needs."""
        if not self.has_readout:
            return None
        check_regressors(sum(study.bands.values()), len(study.lags))
        if not self.memoryless:
            check_regressors(len(PRIOR) * len(study.bands), len(study.lags))
            self._network(study.front().bands, study.sfreq)  # checks its memory
            return None
        check_regressors(2 * len(study.bands), len(study.lags))
        # With more inputs than streams, the readout may need them beside the features.
        is_narrow = sum(study.bands.values()) == len(study.bands)
        return summarise(study.front(), self.loss, fine=shared and is_narrow)

    def for_streams(self, bands: Mapping[str, int], statistics: InputStatistics) -> Self:
        """Copy a model of one talker, so that its hidden layers serve each of several."""
        model = super().for_streams(bands, statistics)
        if self.front_end_:
            return model
        model.hidden_mean_ = np.tile(self.hidden_mean_, len(bands))
        model.hidden_mixing_ = linalg.block_diag(*[self.hidden_mixing_] * len(bands))
        return model

    @property
    def _plugin(self) -> Architecture:
        return get_plugin("architectures", self.as_fitted().architecture)

    def _check_adaptive(self) -> None:
        if not self.has_readout:
            raise ValueError('The adaptive architecture takes no solver="nadam" or learning_rate.')
        default = EncoderDNN()
        shape = tuple(self.hidden_layers), self.activation
        if shape != (default.hidden_layers, default.activation):
            raise ValueError("hidden_layers and activation have no effect on the adaptive units.")

    def _layers(self, n_inputs: int) -> HiddenLayers | TanhLayers:
        if type(self._plugin) is Dense and self.activation == "tanh":
            return TanhLayers(n_inputs, tuple(self.hidden_layers))
        return self._keras_layers(n_inputs)

    def _keras_layers(self, n_inputs: int) -> HiddenLayers:
        from .network import HiddenLayers

        bands = getattr(self, "bands_", {})
        bands = bands if sum(bands.values()) == n_inputs else {"speech": n_inputs}
        sfreq = self.info_["sfreq"] if hasattr(self, "info_") else 64.0
        return self._built(HiddenLayers, bands, sfreq)

    def _network(self, bands: Mapping[str, int], sfreq: float) -> CausalNetwork:
        from .causal_network import CausalNetwork

        return self._built(CausalNetwork, bands, sfreq)

    def _built(self, kind: type, bands: Mapping[str, int], sfreq: float) -> Any:
        from .network import shared_layers

        shape = sum(bands.values()), tuple(self.hidden_layers), self.activation
        return shared_layers(kind, self._plugin, *shape, sfreq=sfreq, bands=dict(bands))

    def _features(self, z: np.ndarray) -> np.ndarray:
        assert self.front_end_
        network = self._network(self.front_end_.bands, self.info_["sfreq"])
        features = self.front_end_.features(network, self.hidden_weights_, self._front_inputs(z))
        return self._beside_inputs(features, z)

    def _hidden(self, z: np.ndarray) -> np.ndarray:
        """Give the last hidden layer, shape (n_times, n_hidden)."""
        parts = np.split(self._front_inputs(z), self._n_copies)
        layers = self._layers(len(parts[0]))
        hidden = np.vstack([layers.activations(self.hidden_weights_, part).T for part in parts])
        return self._beside_inputs(hidden, z).T

    def _train(self, study: Study, summary: Summary | None, fold: Fold) -> None:
        self.seed_ = int(np.random.default_rng(self.rng).integers(2**30))
        if not self.has_readout:
            self._train_on_blocks(study, fold)
            return
        self.front_rows_ = study.front_rows if self._has_several_predictors else None
        spans = study.spans(fold.trains_on)
        sample, before = max((x for x, _ in spans), key=np.size)[:, :20_000], np.zeros(1)
        for remaining in reversed(range(1 + _MOST_REWEIGHTINGS)):
            if summary is None:
                grid = self._train_memory(study.front(), fold)
            else:
                grid = self._train_curve(study, summary, fold)
            if not (summary and self._fit_in_basis(study, summary, fold, grid, sample)):
                self._fit_readout(study, self._training_set(study, fold), grid)
            prediction = self._predict_scaled(sample)
            variance = (prediction - before).var(1)
            if not remaining or variance @ variance <= _REWEIGHTING_VARIANCE * variance.sum():
                return
            if (reweighted := study.reweighted(self._predict_scaled)) is study:
                return
            study, summary, before = reweighted, self.summarize(reweighted), prediction

    def _fit_readout(
        self, study: Study, data: TrainingSet, grid: Grid, offset: Any = 0.0
    ) -> np.ndarray:
        """Set the output layer, from features that lack an ``offset``, and give its kernel."""
        grid = self._with_bypass(grid, data.total.x_sum.shape[1])
        self.readout_ = tune_readout(data, grid, study.n_margin)
        kernel = self.readout_.solve(data.whole)
        shift = np.sum(kernel.sum(0).T * offset, 1)
        self._set_kernel(kernel, intercept_of(kernel, data.total) - shift)
        return kernel

    def _fit_in_basis(
        self, study: Study, summary: Summary, fold: Fold, grid: Grid, sample: np.ndarray
    ) -> bool:
        """Set the output layer without a pass over the data; tell if that was exact enough."""
        if not summary.fine:
            return False
        mixing, offset = summary.express(self.transform)
        data = mixed_training_set(summary.fine, fold, mixing)
        kernel = self._fit_readout(study, data, grid, offset)
        return summary.error(sample, self.transform(sample), mixing, kernel) <= _BASIS_ERROR

    def tuning_set(self, study: Study, summary: Summary | None, fold: Fold) -> TrainingSet:
        """Give statistics of the fitted front end's features, exact enough to tune on."""
        if summary is None or not summary.fine:
            return super().tuning_set(study, summary, fold)
        return mixed_training_set(summary.fine, fold, summary.express(self.transform)[0])

    def _train_memory(self, study: Study, fold: Fold) -> Grid:
        """Train a front end with memory, and give the priors of its readout."""
        from .memory_solver import train_with_memory

        network = self._network(study.bands, study.sfreq)
        levels = input_levels(self._front_statistics(), network.units_by_input)
        fit = train_with_memory(
            network,
            study,
            self.loss,
            fold,
            lambda inputs: levels(self._standardise_front(inputs)),
            seed=self.seed_,
            max_steps=10 * self.max_epochs,
            patience=self.patience,
            shrinkage=self.shrinkage,
        )
        self.hidden_weights_ = fit.weights
        self.bypass_ = self._has_several_predictors or max(study.bands.values()) > 3
        self.front_end_ = MemoryFrontEnd(dict(study.bands), levels, fit.mixing)
        self.losses_, self.best_epoch_ = {"training": fit.history}, len(fit.history) - 1
        widths = tuple(seconds * study.sfreq for seconds in SMOOTHNESS_SECONDS)
        return Grid(ALPHAS, widths, fit.whitening, fit.taper)

    def _train_curve(self, study: Study, summary: Summary, fold: Fold) -> Grid:
        """Train a front end without memory, and give the priors of its readout."""
        fit = train_hidden_layers(
            self._layers(len(summary.nodes)),
            summary,
            fold,
            self._standardise_front(summary.nodes),
            seed=self.seed_,
            max_epochs=self.max_epochs,
            patience=self.patience,
            shrinkage=self.shrinkage,
        )
        self.hidden_weights_, self.hidden_mean_, self.hidden_mixing_ = fit.front_end
        self.bypass_ = self._has_several_predictors or fit.lacks_rank
        if self.bypass_:
            same = np.eye(len(self.input_mean_))
            self.hidden_mean_ = np.append(self.hidden_mean_, np.zeros(len(same)))
            self.hidden_mixing_ = linalg.block_diag(self.hidden_mixing_, same)
        self.losses_, self.best_epoch_ = fit.history, fit.best_epoch
        return smooth_grid(study.sfreq, fit.whitening)

    def _set_kernel(self, kernel: np.ndarray, intercept: np.ndarray) -> None:
        if self.front_end_:
            self.kernel_, self.intercept_ = kernel, intercept
            return
        # At the paper's gain of 1 the output units saturate on a strong response, and
        # distort it. This gain leaves them in their linear range.
        largest, n_lags = np.abs(self.transform(self.input_percentiles_)).max(), len(kernel)
        reach = n_lags * np.abs(kernel).sum(1).max() * largest + np.abs(intercept).max()
        self.output_gain_ = float(6 * reach / LINEAR_RANGE) or 1.0
        weights = (self.hidden_mixing_ @ kernel * n_lags / self.output_gain_).astype(np.float32)
        bias = intercept / self.output_gain_ - self.hidden_mean_ @ weights
        self.output_kernel_, self.output_bias_ = weights, bias.astype(np.float32)

    def _train_on_blocks(self, study: Study, fold: Fold) -> None:
        from .paper.nadam import train_on_blocks

        weights, self.losses_, self.best_epoch_ = train_on_blocks(
            self._keras_layers(len(self.input_mean_)),
            study,
            fold,
            self._standardise,
            seed=self.seed_,
            max_epochs=self.max_epochs,
            patience=self.patience,
            learning_rate=self.learning_rate,
        )
        self.hidden_weights_, self.output_kernel_, self.output_bias_ = weights
        self.output_gain_ = 1.0

    def _forward(self, z: np.ndarray) -> np.ndarray:
        if self.front_end_:
            summed = apply_kernel(self._features(z), self.kernel_, np.arange(len(self.lags_)))
            return summed + self.intercept_[:, None]
        output = overlap_average(self._hidden(z), self.output_kernel_, self.output_bias_)
        return output * self.output_gain_

    def _lag_table(self, z: np.ndarray) -> np.ndarray:
        if not self.memoryless:
            raise ValueError("With memory, what a sample adds depends on its past. Use respond.")
        hidden = self._hidden(z).astype(float)
        units = np.tanh(hidden @ self.output_kernel_ + self.output_bias_[:, None])
        return units.transpose(1, 2, 0) * self.output_gain_ / len(self.lags_)
