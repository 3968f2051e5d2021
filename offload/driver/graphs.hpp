// Capturing a graph, for which both vendors' functions differ only in name.
#pragma once

#include "offload/driver/driver.hpp"

namespace ferry {

struct GraphFunctions {
  const char *create_stream, *destroy_stream, *begin, *end, *instantiate, *destroy_graph, *launch, *destroy_executable;
};

/// `Library` is a SharedLibrary that has `must`.
template <class Library>
class CapturedGraph final : public Replay {
 public:
  CapturedGraph(const Library& library, const GraphFunctions& names, const std::function<void(void*)>& calls)
      : library_(library), names_(names) {
    constexpr unsigned kNonBlocking = 1;
    constexpr int kThreadLocal = 1;
    const Owned stream{library_, names.destroy_stream}, graph{library_, names.destroy_graph};
    library_.must(names.create_stream, &stream.handle, kNonBlocking);
    library_.must(names.begin, stream.handle, kThreadLocal);
    try {
      calls(stream.handle);
    } catch (...) {
      library_.call(names.end, stream.handle, &graph.handle);
      throw;
    }
    library_.must(names.end, stream.handle, &graph.handle);
    library_.must(names.instantiate, &executable_.handle, graph.handle, 0ULL);
  }

  void launch(void* stream) override { library_.must(names_.launch, executable_.handle, stream); }

 private:
  struct Owned {
    ~Owned() {
      if (handle) library.call(destroy, handle);
    }
    const Library& library;
    const char* destroy;
    mutable void* handle = nullptr;
  };

  Library library_;
  GraphFunctions names_;
  Owned executable_{library_, names_.destroy_executable};
};

}  // namespace ferry
