"""The public names, gathered from where they are defined."""

from ._backends import kernels as kernels
from ._calibrate import calibrate as calibrate
from ._errors import DeviceError as DeviceError
from ._errors import FormatError as FormatError
from ._explain import Plan as Plan
from ._explain import explain as explain
from ._index import Index as Index
from ._readers import read_vectors as read_vectors
from ._results import RangeResult as RangeResult
from ._results import SearchResult as SearchResult
from ._scores import cosine as cosine
from ._scores import similarity as similarity
from ._settings import configure as configure
from ._topk import topk as topk
