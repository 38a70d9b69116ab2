#include "core/build_id.h"

#include <dlfcn.h>
#include <link.h>

#include "core/hash.h"
#include "core/io/file.h"

namespace lockstep {
namespace {

// The shared library that holds this function. The loader gives the program itself an empty name.
std::string OwnLibrary() {
  Dl_info symbol{};
  void* object = nullptr;
  if (dladdr1(reinterpret_cast<void*>(&OwnLibrary), &symbol, &object, RTLD_DL_LINKMAP) == 0)
    return "";
  return static_cast<const link_map*>(object)->l_name;
}

}  // namespace

std::string BuildId() {
  uint64_t hash = 0;
  for (const std::string& path : {std::string("/proc/self/exe"), OwnLibrary()}) {
    if (const auto file = MappedFile::Open(path); file.ok()) hash = Hash(file->bytes(), hash);
  }
  return Cat(LOCKSTEP_VERSION, " with hash ", std::hex, hash);
}

}  // namespace lockstep
