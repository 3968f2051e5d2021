#include "lib/model/load/synthetic.hpp"

#include <cmath>

#include "offload/numbers.hpp"
#include "offload/text.hpp"
#include "ops/formats/kernels.hpp"

namespace ferry {
namespace {

// Magnitudes in four binades and either sign, whose root mean square is about `size`.
RandomBits wide_bits(Type type, double size) {
  const std::uint32_t least = bits_of(float(size / 7));
  if (type == Type::f32) return {0x81FFFFFF, least};
  return {0x81FF81FF, (least >> 16) * 0x10001};
}

}  // namespace

// As published files have them.
Type RandomTensors::type_of(Role role, Index columns) const {
  if (!is_gguf(format_))
    return role.form != Form::matrix ? Type::bf16 : format_ == Type::e2m1x2 && !role.is_routed() ? Type::e4m3 : format_;
  if (role.part == Component::router && role.form == Form::wide_matrix) return Type::f32;
  const bool is_head = role.part == Component::embedding && role.form == Form::wide_matrix;
  const Type type = has_experts_ && !role.is_routed()                                 ? Type::q8_0
                    : format_ == Type::iq2_xxs && role.part == Component::expert_down ? Type::q2_k
                                                                                      : format_;
  const bool is_quantized = (role.form == Form::matrix || is_head) && role.part != Component::indexer;
  return is_quantized && columns % gguf_block(type).values == 0 ? type : Type::bf16;
}

StoredRows RandomTensors::find(const std::string& name, const std::vector<Index>& shape, Role role) {
  const Type type = type_of(role, shape.back());
  const Tensor* tensor = &(tensors_[name] = {{.name = name, .type = type}, role.form}).first;
  StoredRows rows{tensor, shape.back(), shape.size() > 1 ? shape.end()[-2] : 1};
  if (is_gguf(type)) rows.encoding = Encoding::gguf;
  if (is_gguf(type) || is_wide(type)) return rows;
  rows.scales = tensor;
  rows.encoding = type == Type::e4m3 ? Encoding::fp8 : Encoding::mxfp4;
  rows.block = type == Type::e4m3 ? Block{128, 128} : Block{1, 32};
  return rows;
}

void RandomTensors::fill(Context& ctx, const StoredRows& rows, const View& values, const View& scales) {
  const std::string& name = rows.values->name;
  if (by_place_)
    seed_ = std::hash<std::string>{}(fmt::format("{} {} {} {}", first_seed_, name, rows.first_row, rows.first_column));
  const auto set = [&](const View& array, RandomBits bits) {
    fill_random(ctx, array, seed_ += 0x9E3779B97F4A7C15, bits);
  };
  const double size = 1 / std::sqrt(double(rows.stored_columns));
  const Form form = tensors_.at(name).second;
  if (form == Form::gain)  // gains from 0.75 to 1.5
    return set(values,
               values.type() == Type::f32 ? RandomBits{0x7FFFFF, 0x3F400000} : RandomBits{0x7F007F, 0x3F403F40});
  if (const Type type = values.type(); is_gguf(type))
    return set(values, {~0U, 0, int(gguf_block(type).bytes), gguf::units_for(type, size)});
  if (!scales)
    return set(values, wide_bits(values.type(), form == Form::bias ? 0.002 : form == Form::table ? 1 : size));
  if (values.type() == Type::e4m3) {  // codes from 2 to 30
    set(values, {0x9F9F9F9F, 0x40404040});
    return set(scales, {0x7FFFFF, bits_of(float(size / 20))});
  }
  set(values, {~0U, 0});
  set(scales, {0x01010101, std::uint32_t(127 + std::lround(std::log2(size / 4.6))) * 0x01010101});
}

}  // namespace ferry
