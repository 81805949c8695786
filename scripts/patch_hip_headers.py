"""Copy Debian's HIP 5.2 headers to a folder, less the wrappers that CUDA 13 rejects: patch_hip_headers.py FOLDER.

`HIP_PATH=FOLDER scripts/check-build hip-on-nvidia` then builds with them. Newer HIP headers need no patch.
"""

import re
import shutil
import sys
from pathlib import Path

REMOVED = (
    "MemAdvise|MemPrefetchAsync|ChooseDevice|CtxCreate|BindTexture|BindTexture2D|BindTextureToArray|UnbindTexture|"
    "GetTextureAlignmentOffset|LaunchCooperativeKernelMultiDevice|GraphAddDependencies|GraphRemoveDependencies|"
    "GraphGetEdges|GraphNodeGetDependencies|GraphNodeGetDependentNodes|StreamGetCaptureInfo_v2|"
    "StreamUpdateCaptureDependencies"
)
FIELDS = "clockRate|memoryClockRate|computeMode|cooperativeMultiDeviceLaunch|kernelExecTimeoutEnabled"

if __name__ == "__main__":
    folder = Path(shutil.copytree("/usr/include/hip", Path(sys.argv[1], "include", "hip"), dirs_exist_ok=True))
    header = folder / "nvidia_detail" / "nvidia_hip_runtime_api.h"
    wrapper = rf"(template <[^>]*>\s*)?(\w+ )*inline static hipError_t hip({REMOVED})\(.*?\n}}\n"
    text = re.sub(rf"cdprop\.({FIELDS})\b", "0", re.sub(wrapper, "", header.read_text(), flags=re.S))
    header.write_text(text.replace("cdattr = cudaDevAttrCooperativeMultiDeviceLaunch;", "return hipErrorInvalidValue;"))
