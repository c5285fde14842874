"""Makes `import tensorrt` give the stand-in, in any process that has this folder on its path."""

import sys

from tests.runtime.backends.simulator import tensorrt

sys.modules[__name__] = tensorrt
