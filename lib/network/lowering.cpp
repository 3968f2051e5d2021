#include "lib/network/lowering.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <unordered_map>

#include "lib/network/operators/site.hpp"
#include "offload/files/file.hpp"

namespace ferry::network {
namespace {

const Operator* find_operator(std::string_view name) {
  for (const auto table : {elementwise_operators, shape_operators, indexing_operators, reducing_operators,
                           product_operators, grid_operators, recurrent_operators})
    for (const Operator& known : table())
      if (known.name == name) return &known;
  return nullptr;
}

// What follows `word` in a list, up to the next separator.
std::optional<std::string_view> listed(std::string_view list, char separator, std::string_view word) {
  for (const auto part : std::views::split(list, separator))
    if (const std::string_view entry{part.begin(), part.end()}; entry.substr(0, entry.find('=')) == word)
      return entry.substr(word.size());
  return std::nullopt;
}

std::string describe_node(const Node& node) {
  return fmt::format("{} node \"{}\"", excerpt(node.op),
                     excerpt(node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name));
}

// A branch sees the names around it, and its own are gone after it.
template <class Value>
struct Scope {
  const Value* find(const std::string& name) const {
    for (const Scope* scope = this; scope; scope = scope->outer)
      if (const auto found = scope->own.find(name); found != scope->own.end()) return &found->second;
    return nullptr;
  }
  const Scope* outer = nullptr;
  std::unordered_map<std::string, Value> own = {};
};

// NOLINTBEGIN(misc-no-recursion): graphs nest, up to a limit
class Checker {
 public:
  explicit Checker(const Model& model) : model_(model), unsupported_(model.unsupported) {}

  std::vector<bool> check() {
    const Graph& graph = model_.graph;
    if (model_.opset > kNewestOpset)
      unsupported_.insert(fmt::format("opset {} (the newest known is {})", model_.opset, kNewestOpset));
    Scope<std::size_t> scope;
    for (const Port& port : graph.inputs) define(scope, port.name, {});
    walk(graph, scope);
    std::vector<bool> decides = sources_of_needed();
    decides.resize(graph.inputs.size());
    for (std::size_t i = 0; i < decides.size(); ++i) {
      double size = graph.inputs[i].shape ? 1 : kInfinity;
      for (const Index extent : graph.inputs[i].shape.value_or(std::vector<Index>{}))
        size *= extent < 0 ? kInfinity : double(extent);
      if (decides[i] && size > kMostPlanValues)
        unsupported_.insert(
            fmt::format("shapes or branches that depend on the values of \"{}\"", excerpt(graph.inputs[i].name)));
    }
    if (!unsupported_.empty()) fail("Ferry cannot run: {}", fmt::join(unsupported_, "; "));
    if (model_.opset < 1 && !graph.nodes.empty()) fail("it names no opset, and may be truncated");
    if (!malformed_.empty()) fail("{}", malformed_);
    if (graph.outputs.empty()) fail("it has no outputs");
    return decides;
  }

 private:
  // Values are numbered, the inputs first.
  std::size_t define(Scope<std::size_t>& scope, const std::string& name, std::vector<std::size_t> sources) {
    if (!name.empty() && !scope.own.emplace(name, sources_.size()).second)
      complain(fmt::format("\"{}\" is defined twice", excerpt(name)));
    sources_.push_back(std::move(sources));
    return sources_.size() - 1;
  }
  std::size_t use(Scope<std::size_t>& scope, const std::string& name) {
    if (const std::size_t* value = scope.find(name)) return *value;
    complain(fmt::format("\"{}\" is used before it is defined", excerpt(name)));
    return define(scope, "", {});
  }
  void complain(std::string text) {
    if (malformed_.empty()) malformed_ = std::move(text);
  }

  std::vector<std::size_t> walk(const Graph& graph, Scope<std::size_t>& scope) {
    for (const auto& [name, literal] : graph.initializers) define(scope, name, {});
    for (const Node& node : graph.nodes) {
      const Operator* known = find_operator(node.op);
      known ? check_node(node, *known) : void(unsupported_.insert("the operator " + excerpt(node.op)));
      std::vector<std::size_t> sources;
      for (std::size_t i = 0; i < node.inputs.size(); ++i) {
        if (node.inputs[i].empty()) continue;
        const std::size_t value = use(scope, node.inputs[i]);
        if (known && i < 32 && known->needs_values >> i & 1) needed_.push_back(value);
        if (node.op != "Shape" && node.op != "Size" && (node.op != "CastLike" || i == 0)) sources.push_back(value);
      }
      for (const auto& [name, attribute] : node.attributes) {
        Scope<std::size_t> inner{&scope};
        if (attribute.graph) std::ranges::copy(walk(*attribute.graph, inner), std::back_inserter(sources));
      }
      const std::size_t all = define(scope, "", std::move(sources));
      for (const std::string& name : node.outputs) define(scope, name, {all});
    }
    std::vector<std::size_t> outputs;
    outputs.reserve(graph.outputs.size());
    for (const Port& port : graph.outputs) outputs.push_back(use(scope, port.name));
    return outputs;
  }

  void check_node(const Node& node, const Operator& known) {
    if (node.outputs.empty()) complain(fmt::format("the {} has no output", describe_node(node)));
    if (std::ssize(node.inputs) > known.inputs)
      unsupported_.insert(fmt::format("{} with {} inputs", node.op, node.inputs.size()));
    if (std::ssize(node.outputs) > known.outputs)
      unsupported_.insert(fmt::format("{} with {} outputs", node.op, node.outputs.size()));
    for (const auto& [name, attribute] : node.attributes) {
      const auto values = listed(known.attributes, ' ', name);
      if (!values || name.empty()) unsupported_.insert(fmt::format("{} with the attribute {}", node.op, excerpt(name)));
      std::vector<std::string> given = attribute.texts;
      for (const double number : attribute.numbers) given.push_back(fmt::to_string(number));
      for (const Index number : attribute.integers) {
        if (name == "to" && !type_numbered(number)) unsupported_.insert("the type " + name_of_type_numbered(number));
        if (values && !values->empty()) given.push_back(std::to_string(number));
      }
      for (const std::string& value : given)
        if (values && !values->empty() && !listed(values->substr(1), '|', value))
          unsupported_.insert(fmt::format("{} with {}={}", node.op, name, excerpt(value)));
    }
  }

  std::vector<bool> sources_of_needed() {
    std::vector<bool> reached(sources_.size());
    while (!needed_.empty()) {
      const std::size_t value = needed_.back();
      needed_.pop_back();
      if (!reached[value]) needed_.insert(needed_.end(), sources_[value].begin(), sources_[value].end());
      reached[value] = true;
    }
    return reached;
  }

  const Model& model_;
  std::set<std::string> unsupported_;
  std::string malformed_;
  std::vector<std::vector<std::size_t>> sources_;
  std::vector<std::size_t> needed_;
};

std::vector<Tensor> lower_graph(Builder& b, const Model& model, const Graph& graph, Scope<Tensor> scope) {
  for (const auto& [name, literal] : graph.initializers) scope.own[name] = b.constant(literal);
  for (const Node& node : graph.nodes) try {
      Site site{b, model, node, {}};
      for (const std::string& name : node.inputs) site.in.push_back(name.empty() ? Tensor{} : *scope.find(name));
      std::vector<Tensor> outputs;
      if (const auto lower_node = find_operator(node.op)->lower) {
        outputs = {lower_node(site)};
        outputs.insert(outputs.end(), site.more.begin(), site.more.end());
      } else if (const auto& branch =
                     site.attribute(b.values<Index>(site.single(0))[0] ? "then_branch" : "else_branch").graph) {
        outputs = lower_graph(b, model, *branch, {&scope});
      }
      if (outputs.size() < node.outputs.size())
        fail("it gives {} outputs; expected {}", outputs.size(), node.outputs.size());
      for (std::size_t i = 0; i < node.outputs.size(); ++i) scope.own[node.outputs[i]] = outputs[i];
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Error& error) {
      fail("the {}: {}", describe_node(node), error.what());
    }
  std::vector<Tensor> outputs;
  outputs.reserve(graph.outputs.size());
  for (const Port& port : graph.outputs) outputs.push_back(*scope.find(port.name));
  return outputs;
}
// NOLINTEND(misc-no-recursion)

}  // namespace

std::vector<bool> check_model(const Model& model) { return Checker{model}.check(); }

std::vector<Tensor> lower(Builder& builder, const Model& model, std::span<const Tensor> inputs) {
  Scope<Tensor> scope;
  for (std::size_t i = 0; i < inputs.size(); ++i) scope.own[model.graph.inputs[i].name] = inputs[i];
  return lower_graph(builder, model, model.graph, std::move(scope));
}

}  // namespace ferry::network
