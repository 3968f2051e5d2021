#include "lib/network/operators/site.hpp"

namespace ferry::network {

const Tensor& Site::operator[](std::size_t input) const {
  if (!has(input)) fail("its input {} is missing", input);
  return in[input];
}

const Tensor& Site::real(std::size_t input, int least_rank) const {
  const Tensor& t = (*this)[input];
  if (is_integral(t.type)) fail("its input {} is {}; expected a floating-point type", input, name_of(t.type));
  if (t.rank() < least_rank)
    fail("its input {} has the shape {}; expected a rank of {} or more", input, describe(t.shape), least_rank);
  return t;
}

Tensor Site::alike(std::size_t input) const {
  const Tensor& t = (*this)[input];
  if (t.type != (*this)[0].type) fail("its input {} is {}; expected {}", input, name_of(t.type), name_of(in[0].type));
  return t;
}

const Attribute& Site::attribute(std::string_view name) const {
  const auto found = node.attributes.find(name);
  if (found == node.attributes.end()) fail("its attribute {} is missing", name);
  return found->second;
}

Index Site::integer(std::string_view name, std::optional<Index> otherwise) const {
  if (otherwise && !has(name)) return *otherwise;
  if (attribute(name).integers.size() != 1) fail("its attribute {} is not an integer", name);
  return attribute(name).integers[0];
}

double Site::number(std::string_view name, double otherwise) const {
  if (!has(name)) return otherwise;
  if (attribute(name).numbers.size() != 1) fail("its attribute {} is not a float", name);
  return attribute(name).numbers[0];
}

std::string Site::text(std::string_view name, const char* otherwise) const {
  if (!has(name)) return otherwise;
  if (attribute(name).texts.size() != 1) fail("its attribute {} is not a string", name);
  return attribute(name).texts[0];
}

std::vector<Index> Site::integers(std::string_view name, std::size_t input) const {
  return has(name) ? attribute(name).integers : has(input) ? b.values<Index>(in[input]) : std::vector<Index>{};
}

Tensor Site::single(std::size_t input) const { return b.reshape((*this)[input], {}); }

int axis_of(Index axis, int rank) {
  if (axis < -rank || axis >= rank) fail("the axis {} is out of range for the rank {}", axis, rank);
  return int(axis < 0 ? axis + rank : axis);
}

unsigned axes_of(std::span<const Index> axes, int rank) {
  unsigned bits = 0;
  for (const Index axis : axes) {
    if (bits >> axis_of(axis, rank) & 1) fail("the axis {} is given twice", axis);
    bits |= 1U << axis_of(axis, rank);
  }
  return bits;
}

}  // namespace ferry::network
