// system.h on macOS: macos NAME VALUE, the one setting that sysctl has. Prints whether dotprod was found.
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#undef __linux__
#undef __APPLE__
#define __APPLE__ 1
#include "system.h"

static char** setting;

int sysctlbyname(const char* name, void* value, size_t* size, void*, size_t) {
  if (strcmp(name, setting[0]) != 0 || *size != sizeof(int)) return -1;
  return *static_cast<int*>(value) = atoi(setting[1]), 0;
}

int main(int, char** arguments) {
  setting = arguments + 1;
  printf("%d\n", simsearch::os::has_dotprod());
}
