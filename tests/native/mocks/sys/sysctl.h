// macOS's.
#pragma once

#include <cstddef>

int sysctlbyname(const char* name, void* value, size_t* size, void* new_value, size_t new_size);
