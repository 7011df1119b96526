#include "nnferry/formats/torch/write/emit/custom_op.h"

#include <algorithm>
#include <charconv>

#include "nnferry/formats/torch/write/python/names.h"
#include "nnferry/passes/normalize/interface.h"

namespace nnferry::pytorch {
namespace {

constexpr auto kNone = std::string_view::npos;

/// Splits at each `separator` outside square brackets.
std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  std::size_t start = 0;
  bool is_inside = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    is_inside = text[i] == '[' || (is_inside && text[i] != ']');
    if (text[i] != separator || is_inside) continue;
    parts.push_back(text.substr(start, i - start));
    start = i + 1;
  }
  parts.push_back(text.substr(start));
  return parts;
}

/// Each call gives new symbols: two nodes' free sizes need not be equal.
Shape shape_of(const std::string& dims) { return InputSpec::parse("output:" + dims).shape; }

std::string operator_key(std::string_view name) {
  if (name.starts_with("ai.onnx::")) name.remove_prefix(name.find(':'));
  return (name.find("::") == kNone ? "::" : "") + std::string(name);
}

}  // namespace

bool is_plain_name(std::string_view text) {
  const auto is_digit = [](char c) { return c >= '0' && c <= '9'; };
  const auto is_allowed = [&](char c) {
    return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_';
  };
  // Inside a class, Python changes a name that starts with two underscores.
  return !text.empty() && !is_digit(text[0]) && !text.starts_with("__") && std::ranges::all_of(text, is_allowed) &&
         !py::is_keyword(text);
}

OutputSpec OutputSpec::parse(std::string_view text) {
  OutputSpec spec;
  std::string_view element = text;
  if (const std::size_t open = text.find('['); open != kNone && text.ends_with(']')) {
    element = text.substr(0, open);
    spec.dims = text.substr(open + 1, text.size() - open - 2);
  }
  constexpr std::string_view kInput = "input";
  const std::string_view digits = element.starts_with(kInput) ? element.substr(kInput.size()) : "";
  std::size_t slot = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), slot);
  if (error == std::errc() && end == digits.data() + digits.size()) spec.like = slot;
  spec.dtype = dtype_from_name(element).value_or(DType::Undefined);
  spec.has_same_shape = spec.dims == "...";
  if (!spec.like && (spec.dtype == DType::Undefined || spec.has_same_shape)) {
    fail("'{}' is not a type like float32, int64[?,3], input0 or input0[...]", printable(text));
  }
  if (spec.has_same_shape) spec.dims.reset();
  if (spec.dims) shape_of(*spec.dims);
  return spec;
}

Type OutputSpec::type_at(const Node& node) const {
  const std::optional<Shape> shape = dims ? std::optional(shape_of(*dims)) : std::nullopt;
  if (!like) return Type::tensor(dtype, shape);
  const Type& model = node.required_input(*like).type;
  if (!model.is_tensor()) return model.without_shape();
  return has_same_shape ? model : Type::tensor(model.dtype, shape);
}

CustomOp CustomOp::parse(std::string_view text, bool is_at_hand) {
  const auto require = [&](bool holds) {
    if (holds) return;
    fail("'{}' is not of the form DOMAIN::NAME=MODULE:FUNCTION[:TYPES], like mmcv::Swish=my_ops.py:swish",
         printable(text));
  };
  // An operator's name may hold anything but this sign, and a file's path even that.
  const std::size_t equals = text.find('=');
  require(equals != kNone && equals > 0);
  CustomOp custom{.op = operator_key(text.substr(0, equals))};
  std::string_view rest = text.substr(equals + 1);
  if (!is_at_hand) {
    const std::size_t suffix = rest.rfind(".py:");
    const std::size_t colon = suffix != kNone ? suffix + 3 : rest.find(':');
    require(colon != kNone);
    const std::string_view place = rest.substr(0, colon);
    if (suffix != kNone) {
      custom.file = place;
    } else {
      require(std::ranges::all_of(split(place, '.'), is_plain_name));
      custom.module = place;
    }
    rest.remove_prefix(colon + 1);
  }
  const std::vector<std::string_view> parts = split(rest, ':');
  require(parts.size() <= 2 && is_plain_name(parts[0]) && !custom.op.ends_with("::"));
  custom.function = parts[0];
  if (parts.size() == 1) return custom;
  for (const std::string_view type : split(parts[1], ',')) custom.outputs.push_back(OutputSpec::parse(type));
  return custom;
}

}  // namespace nnferry::pytorch
