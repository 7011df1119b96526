#include <algorithm>
#include <array>
#include <limits>

#include "nnferry/formats/torch/write/emit/dtypes.h"
#include "nnferry/formats/torch/write/emit/op.h"

namespace nnferry::pytorch {
namespace {

/// The axis, the radix and the size of a group.
Exprs digit_layout(Op& op) {
  const std::optional<std::int64_t> bits = op.attribute<std::int64_t>("bits");
  if (bits && (*bits < 1 || *bits > 8)) fail("bits is {}", *bits);
  const std::int64_t radix = bits ? std::int64_t{1} << *bits : op.integer("radix", 0);
  const std::int64_t group = bits ? 1 : op.integer("group_size", 0);
  if (radix < 2 || radix > 256 || group < 1) fail("it needs bits, or a radix from 2 to 256 and a positive group_size");
  for (std::int64_t digit = 0, room = std::numeric_limits<std::int64_t>::max(); digit < group; ++digit) {
    room /= radix;
    if (room == 0) fail("{} digits in radix {} do not fit in int64", group, radix);
  }
  return {kw("axis", op.integer("axis", -1)), kw("radix", radix), kw("group", group)};
}

void convert_pack(Op& op) {
  op.ignore({"output_type"});
  Exprs arguments = digit_layout(op);
  arguments.insert(arguments.begin(), op.input());
  arguments.push_back(kw("dtype", torch_dtype(op.result_dtype())));
  op.result(helper("pack_digits", arguments));
}

void convert_unpack(Op& op) {
  Exprs arguments = digit_layout(op);
  arguments.insert(arguments.begin(), {op.input(), op.scalar(1)});
  op.result(helper("unpack_digits", arguments));
}

struct BlockFormat {
  std::string_view name;
  std::int64_t elements;
  std::int64_t bytes;
  std::string_view codebook;
};

const BlockFormat& block_format(const std::string& name) {
  static constexpr auto kFormats = std::to_array<BlockFormat>({
      {"q1_0", 128, 18},
      {"q2_0", 64, 18},
      {"q4_0", 32, 18},
      {"q4_1", 32, 20},
      {"q5_0", 32, 22},
      {"q5_1", 32, 24},
      {"q8_0", 32, 34},
      {"q8_1", 32, 36},
      {"q2_k", 256, 84},
      {"q3_k", 256, 110},
      {"q4_k", 256, 144},
      {"q5_k", 256, 176},
      {"q6_k", 256, 210},
      {"q8_k", 256, 292},
      {"iq1_s", 256, 50, "iq1s_grid"},
      {"iq1_m", 256, 56, "iq1s_grid"},
      {"iq2_xxs", 256, 66, "iq2xxs_grid"},
      {"iq2_xs", 256, 74, "iq2xs_grid"},
      {"iq2_s", 256, 82, "iq2s_grid"},
      {"iq3_xxs", 256, 98, "iq3xxs_grid"},
      {"iq3_s", 256, 110, "iq3s_grid"},
      {"iq4_nl", 32, 18},
      {"iq4_xs", 256, 136},
      {"tq1_0", 256, 54},
      {"tq2_0", 256, 66},
      {"mxfp4", 32, 17},
      {"nvfp4", 64, 36},
  });
  for (const BlockFormat& format : kFormats) {
    if (name == fmt::format("gguf:{}", format.name)) return format;
  }
  fail("format '{}' is not defined", printable(name));
}

/// A table of int8 rows. The build takes the tables from ONNX's wheel.
Tensor codebook(std::string_view name) {
  struct Packed {
    std::string_view name;
    std::int64_t row_size;
    Ints levels;
    int index_bits;
    std::string_view hex;  ///< Bytes that hold indices into `levels`, from their low bits up.
  };
  static const std::vector<Packed> kCodebooks{
#include "onnx/gguf_codebooks.inc"
  };
  const Packed& packed = *std::ranges::find(kCodebooks, name, &Packed::name);
  Ints values;
  for (std::size_t at = 0; at < packed.hex.size(); at += 2) {
    const std::size_t byte = std::stoul(std::string(packed.hex.substr(at, 2)), nullptr, 16);
    for (int shift = 0; shift < 8; shift += packed.index_bits) {
      values.push_back(packed.levels.at((byte >> shift) & ((1U << packed.index_bits) - 1)));
    }
  }
  return Tensor::from_ints(DType::Int8, {std::ssize(values) / packed.row_size, packed.row_size}, values);
}

void convert_dequantize_packed(Op& op) {
  op.ignore({"output_dtype"});
  const BlockFormat& format = block_format(op.attribute<std::string>("format").value_or(""));
  const Ints shape = op.ints("shape");
  if (shape.empty() || shape.back() % format.elements != 0) fail("its shape does not end in whole blocks");
  const std::int64_t count = element_count(shape) / format.elements;
  if (count == 0) {
    op.result(op.create("zeros", {py::ints(shape)}, op.result_dtype()));
    return;
  }
  Exprs arguments{op.input().method("reshape", {count, format.bytes})};
  if (!format.codebook.empty()) arguments.push_back(op.buffer(format.codebook, codebook(format.codebook)));
  const Expr values = helper(fmt::format("decode_{}", format.name), arguments);
  op.result(values.method("reshape", py::literals(shape)).method("to", {op.dtype_of(op.result_dtype())}));
}

}  // namespace

void add_packing_ops(Converters& registry) {
  registry.add("Pack", convert_pack);
  registry.add("Unpack", convert_unpack);
  registry.add("DequantizePacked", convert_dequantize_packed);
}

}  // namespace nnferry::pytorch
