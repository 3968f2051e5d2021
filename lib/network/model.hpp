// What Ferry keeps of an ONNX file.
#pragma once

#include <ferry/buffer.hpp>
#include <ferry/network.hpp>

#include <map>
#include <set>

namespace ferry::network {

constexpr Index kMostElements = Index{1} << 40;  ///< Of one array, counting an empty dimension as 1.
constexpr Index kLargestFile = INT32_MAX;        ///< Protocol Buffers' own limit. External data does not count.
constexpr Index kMostEntries = 1 << 22;          ///< Nodes, names, attributes and their values, together.
constexpr int kMostNesting = 16;                 ///< Of graphs within graphs.
constexpr Index kNewestOpset = 29;

/// Values in the host's memory, as one dimension.
using Constant = std::shared_ptr<Buffer>;

/// Throws Error for a negative extent, or past the limit.
Index checked_size(const Shape& shape);

struct Literal {
  Constant values;  ///< Null if Ferry lacks the type.
  Shape shape;
};

struct Graph;

/// One number is a list of one.
struct Attribute {
  std::vector<Index> integers;
  std::vector<double> numbers;
  std::vector<std::string> texts;
  Literal literal;
  std::shared_ptr<Graph> graph;
};

struct Node {
  std::string name, op;
  std::vector<std::string> inputs, outputs;  ///< An empty name is an optional one that is absent.
  std::map<std::string, Attribute, std::less<>> attributes;
};

struct Graph {
  std::vector<Node> nodes;
  std::map<std::string, Literal> initializers;
  std::vector<Port> inputs, outputs;  ///< Without the inputs that have initializers.
};

struct Model {
  Graph graph;
  Index opset = 0, constant_bytes = 0;
  std::string producer;
  std::set<std::string> unsupported;
};

/// The type with one of ONNX's numbers, if Ferry has it; and ONNX's name for it.
std::optional<Type> type_numbered(Index number);
std::string name_of_type_numbered(Index number);

/// Constants go into the memory of `host`. Throws Error, starting with the path, for a file that is damaged or past a
/// limit.
Model read_model(Context& host, const std::filesystem::path& file);

}  // namespace ferry::network
