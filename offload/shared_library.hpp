#pragma once

#include <dlfcn.h>

#include <initializer_list>

namespace ferry {

/// A shared library that is opened by name and never closed, as GPU drivers do not survive unloading.
class SharedLibrary {
 public:
  explicit SharedLibrary(std::initializer_list<const char*> names, int flags = 0) {
    for (const char* name : names)
      if (!handle_) handle_ = dlopen(name, RTLD_NOW | RTLD_NODELETE | flags);
  }
  explicit operator bool() const { return handle_ != nullptr; }

  /// Null if the library or the function is missing.
  template <class Signature>
  Signature* find(const char* name) const {
    return handle_ ? reinterpret_cast<Signature*>(dlsym(handle_, name)) : nullptr;
  }

  /// Calls a C function that returns a status. The arguments must have its parameters' exact types.
  /// A missing function gives the status -1.
  template <class... Arguments>
  int call(const char* name, Arguments... arguments) const {
    auto* function = find<int(Arguments...)>(name);
    return function ? function(arguments...) : -1;
  }

 private:
  void* handle_ = nullptr;
};

}  // namespace ferry
