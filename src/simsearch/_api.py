"""The public names, gathered from where they are defined."""

from ._devices.backends import kernels as kernels
from ._devices.settings import configure as configure
from ._errors import DeviceError as DeviceError
from ._errors import FormatError as FormatError
from ._filters.filter import Filter as Filter
from ._filters.language import each as each
from ._functions import calibrate as calibrate
from ._functions import cosine as cosine
from ._functions import explain as explain
from ._functions import similarity as similarity
from ._functions import topk as topk
from ._index import Index as Index
from ._planning.explain import Plan as Plan
from ._readers import read_vectors as read_vectors
from ._results import RangeResult as RangeResult
from ._results import SearchResult as SearchResult
