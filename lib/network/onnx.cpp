// Reads the messages of onnx.proto, whose field numbers these are. protozero is headers alone, with no state, and so
// cannot clash with a caller's protobuf.
#include <algorithm>
#include <cstring>

#include "lib/network/external_data.hpp"
#include "offload/build_config.hpp"
#include "offload/integers.hpp"
#include "offload/numbers.hpp"
#include "offload/text.hpp"

#if FERRY_PROTOZERO_INCLUDE
#include <protozero/pbf_reader.hpp>
#endif

namespace ferry::network {

Index checked_size(const Shape& shape) {
  Index size = 1;
  for (const Index extent : shape) {
    if (extent < 0) fail("the shape {} has a negative extent", describe(shape));
    if (extent > kMostElements / size) fail("an array of shape {} is past the limit of 2^40 elements", describe(shape));
    size *= greater<Index>(extent, 1);
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : size;
}

std::optional<Type> type_numbered(Index number) {
  using enum Type;
  for (const auto& [known, type] :
       {std::pair{1, f32}, {6, i32}, {7, i64}, {9, boolean}, {10, f16}, {11, f64}, {16, bf16}})
    if (known == number) return type;
  return std::nullopt;
}

std::string name_of_type_numbered(Index number) {
  constexpr const char* kNames[] = {
      "undefined", "float",      "uint8",      "int8",         "uint16",         "int16",      "int32",
      "int64",     "string",     "bool",       "float16",      "double",         "uint32",     "uint64",
      "complex64", "complex128", "bfloat16",   "float8e4m3fn", "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz",
      "uint4",     "int4",       "float4e2m1", "float8e8m0",   "uint2",          "int2"};
  return number >= 0 && number < std::ssize(kNames) ? kNames[number] : fmt::format("number {}", number);
}

#if FERRY_PROTOZERO_INCLUDE
namespace {

using Message = protozero::pbf_reader;
using Wire = protozero::pbf_wire_type;

// The field that a message is at. Each function is true if it is that field, in that form, and has then read it.
struct Field {
  bool is(std::uint32_t number, Wire wire = Wire::length_delimited) const {
    return message.tag() == number && message.wire_type() == wire;
  }
  bool text(std::uint32_t number, std::string& to) const { return is(number) && (to = message.get_string(), true); }
  bool integer(std::uint32_t number, Index& to) const {
    return is(number, Wire::varint) && (to = message.get_int64(), true);
  }
  template <class Read>
  bool nested(std::uint32_t number, const Read& read) const {
    return is(number) && (read(message.get_message()), true);
  }

  // A repeated field may come packed or an element at a time.
  template <class Take>
  bool integers(std::uint32_t number, const Take& take) const {
    if (is(number, Wire::varint)) return take(message.get_int64()), true;
    return is(number) && (each(message.get_packed_int64(), take), true);
  }
  template <class Take>
  bool floats(std::uint32_t number, const Take& take) const {
    if (is(number, Wire::fixed32)) return take(message.get_float()), true;
    return is(number) && (each(message.get_packed_float(), take), true);
  }
  template <class Take>
  bool doubles(std::uint32_t number, const Take& take) const {
    if (is(number, Wire::fixed64)) return take(message.get_double()), true;
    return is(number) && (each(message.get_packed_double(), take), true);
  }
  static void each(const auto& values, const auto& take) {
    for (const auto value : values) take(value);
  }

  Message& message;
};

// NOLINTBEGIN(misc-no-recursion): graphs nest, up to a limit
template <class Read>
void read_fields(Message message, const Read& read) {
  while (message.next())
    if (!read(Field{message})) message.skip();
}

class Reader {
 public:
  Reader(Context& host, const std::filesystem::path& file) : host_(host), external_(host, file) {}

  Model read(const std::string& bytes) {
    std::optional<Message> graph;
    read_fields(Message{bytes}, [&](Field f) {
      return f.text(2, model_.producer) || f.nested(7, [&](Message m) { graph = m; }) || f.nested(8, [&](Message m) {
        std::string domain;
        Index version = 0;
        read_fields(m, [&](Field g) { return g.text(1, domain) || g.integer(2, version); });
        if (is_standard(domain)) model_.opset = version;
      });
    });
    if (!graph) fail("not an ONNX model: it has no graph");
    model_.graph = read_graph(*graph, 0);
    return std::move(model_);
  }

 private:
  static bool is_standard(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

  template <class T>
  T& add_to(std::vector<T>& list) {
    return count_entry(), list.emplace_back();
  }
  void count_entry() {
    if (++entries_ > kMostEntries) fail("it has more than {} nodes, names and values of attributes", kMostEntries);
  }
  std::optional<Type> supported_type(Index number) {
    if (!type_numbered(number)) model_.unsupported.insert("the type " + name_of_type_numbered(number));
    return type_numbered(number);
  }

  Graph read_graph(Message message, int depth) {
    if (depth > kMostNesting) fail("its graphs are nested more than {} deep", kMostNesting);
    Graph graph;
    read_fields(message, [&](Field f) {
      if (f.is(15)) model_.unsupported.insert("sparse initializers");
      return f.nested(1, [&](Message m) { add_to(graph.nodes) = read_node(m, depth); }) ||
             f.nested(5, [&](Message m) { graph.initializers.insert(read_tensor(m)); }) ||
             f.nested(11, [&](Message m) { add_to(graph.inputs) = read_port(m); }) ||
             f.nested(12, [&](Message m) { add_to(graph.outputs) = read_port(m, depth > 0); });
    });
    std::erase_if(graph.inputs, [&](const Port& port) { return graph.initializers.contains(port.name); });
    return graph;
  }

  Node read_node(Message message, int depth) {
    Node node;
    std::string domain;
    read_fields(message, [&](Field f) {
      return (f.is(1) && f.text(1, add_to(node.inputs))) || (f.is(2) && f.text(2, add_to(node.outputs))) ||
             f.text(3, node.name) || f.text(4, node.op) || f.text(7, domain) ||
             f.nested(5, [&](Message m) { node.attributes.insert(read_attribute(m, depth)); });
    });
    if (!is_standard(domain)) node.op = domain + "." + node.op;
    for (auto* names : {&node.inputs, &node.outputs})
      while (!names->empty() && names->back().empty()) names->pop_back();
    return node;
  }

  std::pair<std::string, Attribute> read_attribute(Message message, int depth) {
    count_entry();
    std::string name;
    Attribute a;
    Index kind = 0;
    const auto integer = [&](Index value) { add_to(a.integers) = value; };
    const auto number = [&](float value) { add_to(a.numbers) = value; };
    read_fields(message, [&](Field f) {
      return f.text(1, name) || f.floats(2, number) || f.floats(7, number) || f.integers(3, integer) ||
             f.integers(8, integer) || ((f.is(4) || f.is(9)) && f.text(f.message.tag(), add_to(a.texts))) ||
             f.integer(20, kind) || f.nested(5, [&](Message m) { a.literal = read_tensor(m).second; }) ||
             f.nested(6, [&](Message m) { a.graph = std::make_shared<Graph>(read_graph(m, depth + 1)); });
    });
    // A writer of proto3 leaves out a zero.
    if (kind == 1 && a.numbers.empty()) number(0);
    if (kind == 2 && a.integers.empty()) integer(0);
    return {name, std::move(a)};
  }

  Port read_port(Message message, bool may_lack_type = false) {
    Port port;
    Index type = may_lack_type ? 1 : 0;
    bool is_tensor = may_lack_type;
    const auto dimension = [&](Message m) {
      Index& extent = add_to(*port.shape) = -1;
      read_fields(m, [&](Field f) { return f.integer(1, extent); });
      extent = greater<Index>(extent, -1);
    };
    const auto shape = [&](Message m) {
      port.shape.emplace(), read_fields(m, [&](Field f) { return f.nested(1, dimension); });
    };
    const auto tensor = [&](Message m) {
      is_tensor = true, read_fields(m, [&](Field f) { return f.integer(1, type) || f.nested(2, shape); });
    };
    read_fields(message, [&](Field f) {
      return f.text(1, port.name) ||
             f.nested(2, [&](Message m) { read_fields(m, [&](Field g) { return g.nested(1, tensor); }); });
    });
    if (is_tensor) port.type = supported_type(type).value_or(Type::f32);
    if (!is_tensor) model_.unsupported.insert(fmt::format("\"{}\", which is no tensor", excerpt(port.name)));
    if (port.shape && port.shape->size() > Shape::kMaxRank)
      model_.unsupported.insert(fmt::format("\"{}\" with {} dimensions", excerpt(port.name), port.shape->size()));
    return port;
  }

  std::pair<std::string, Literal> read_tensor(Message message) {
    count_entry();
    std::string name;
    std::vector<Index> extents;
    std::map<std::string, std::string> entries;
    std::optional<protozero::data_view> raw;
    Index number = 0, location = 0;
    read_fields(message, [&](Field f) {
      return f.integers(1, [&](Index extent) { add_to(extents) = extent; }) || f.integer(2, number) ||
             f.text(8, name) || f.integer(14, location) || (f.is(9) && (raw = f.message.get_view(), true)) ||
             f.nested(13, [&](Message m) {
               std::string key, value;
               read_fields(m, [&](Field g) { return g.text(1, key) || g.text(2, value); });
               count_entry(), entries[key] = value;
             });
    });
    const std::optional<Type> type = supported_type(number);
    if (!type) return {name, {}};
    try {
      if (extents.size() > Shape::kMaxRank)
        fail("it has {} dimensions; the limit is {}", extents.size(), Shape::kMaxRank);
      Literal literal{{}, Shape{extents}};
      const Index count = checked_size(literal.shape), bytes = count * size_of(*type);
      if (location == 1) {
        literal.values = external_.read(entries, *type, count);
      } else {
        const std::string listed = raw ? "" : listed_values(message, *type, bytes);
        if (!raw) raw = listed;
        if (Index(raw->size()) != bytes)
          fail("it has {} bytes; expected {} for the shape {}", raw->size(), bytes, describe(literal.shape));
        literal.values = std::make_shared<Buffer>(host_, *type, Shape{count});
        std::copy_n(raw->data(), bytes, static_cast<char*>(literal.values->data()));
      }
      if (type == Type::f16) literal.values = widened(*literal.values);
      model_.constant_bytes += bytes;
      return {name, literal};
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Error& error) {
      fail("the tensor \"{}\": {}", excerpt(name), error.what());
    }
  }

  // As raw data would have them. The bits of 16-bit numbers are listed as integers.
  static std::string listed_values(Message message, Type type, Index most) {
    std::string bytes;
    const auto take = [&](auto value) {
      if (std::ssize(bytes) > most) fail("it has more values than its shape");
      bytes.append(reinterpret_cast<const char*>(&value), size_of(type));
    };
    read_fields(message, [&](Field f) {
      return type == Type::f32   ? f.floats(4, take)
             : type == Type::f64 ? f.doubles(10, take)
                                 : f.integers(type == Type::i64 ? 7 : 5, take);
    });
    return bytes;
  }

  Constant widened(const View& halves) {
    auto values = std::make_shared<Buffer>(host_, Type::f32, halves.extents());
    const auto* from = static_cast<const std::uint16_t*>(halves.data());
    std::transform(from, from + halves.size(), static_cast<float*>(values->data()), from_f16);
    return values;
  }

  Context& host_;
  ExternalData external_;
  Model model_;
  Index entries_ = 0;
};
// NOLINTEND(misc-no-recursion)

}  // namespace

Model read_model(Context& host, const std::filesystem::path& path) {
  const InputFile file{path};
  try {
    if (file.size() > kLargestFile)
      fail("it has {}; the limit without external data is 2 GiB", describe_bytes(file.size()));
    const std::string bytes = file.read_text(0, file.size());
    if (bytes.starts_with("PK\3\4"))
      fail("not an ONNX model but a zip archive, as PyTorch's own files are; use torch.onnx.export");
    return Reader{host, path}.read(bytes);
  } catch (const protozero::exception& error) {
    fail("{}: not an ONNX model, or a damaged one ({})", path.string(), error.what());
  } catch (const OutOfMemory&) {
    throw;
  } catch (const std::runtime_error& error) {
    fail("{}: {}", path.string(), error.what());
  }
}
#else
Model read_model(Context&, const std::filesystem::path& path) {
  fail("{}: this Ferry cannot read ONNX files, since it was built without protozero", path.string());
}
#endif

}  // namespace ferry::network
