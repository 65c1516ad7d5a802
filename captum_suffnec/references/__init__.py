"""What takes the place of a removed feature."""

from captum_suffnec.references.base import FixedReference, Reference, SampledReference
from captum_suffnec.references.blur import Blur
from captum_suffnec.references.gaussian import Gaussian
from captum_suffnec.references.inpainting import Inpainting
from captum_suffnec.references.interpolate import Interpolate
from captum_suffnec.references.marginal import Marginal

__all__ = [
    "Blur",
    "FixedReference",
    "Gaussian",
    "Inpainting",
    "Interpolate",
    "Marginal",
    "Reference",
    "SampledReference",
]
