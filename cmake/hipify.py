"""Convert one CUDA source to HIP: hipify.py SOURCE TARGET.

Uses ROCm's hipify-perl where it is installed. Elsewhere it renames the runtime's header and identifiers itself,
which is all that the converted sources need.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path


def convert(source: Path) -> str:
    if tool := shutil.which("hipify-perl"):
        return subprocess.run([tool, str(source)], check=True, capture_output=True, text=True).stdout
    text = source.read_text().replace("<cuda_runtime.h>", "<hip/hip_runtime.h>")
    return re.sub(r"\bcuda(?=[A-Z])", "hip", text)


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(convert(Path(sys.argv[1])))
