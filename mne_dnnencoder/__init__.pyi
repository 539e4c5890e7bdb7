from . import datasets as datasets
from . import viz as viz
from ._plugins import list_plugins as list_plugins
from ._plugins import register_plugin as register_plugin
from ._stimuli.stimulus import Stimulus as Stimulus
from ._trials.preprocessing import preprocess as preprocess
from ._trials.trials import Trials as Trials
from ._trials.trials import concatenate_trials as concatenate_trials

__version__: str
from ._encoding.trf import EncoderTRF as EncoderTRF
from ._encoding.dnn import EncoderDNN as EncoderDNN
from ._encoding.cross_validation import cross_validate_encoder as cross_validate_encoder
from ._encoding.fitting import fit_listeners as fit_listeners
from ._encoding.results import CrossValidation as CrossValidation
from ._encoding.results import read_cross_validation as read_cross_validation
from ._encoding.results import read_encoder as read_encoder
from ._identification.click import click_levels as click_levels
from ._identification.click import click_response as click_response
from ._identification.kernels import Kernels as Kernels
from ._identification.kernels import input_output_curve as input_output_curve
from ._identification.kernels import polynomial_kernels as polynomial_kernels
from ._identification.spectrum import response_spectrum as response_spectrum
from ._identification.sweep import sweep_response as sweep_response
from ._validation.nonlinearity import NonlinearityTest as NonlinearityTest
from ._validation.nonlinearity import assess_nonlinearity as assess_nonlinearity
from ._validation.streams import StreamComparison as StreamComparison
from ._validation.streams import compare_streams as compare_streams
