#include "nnferry/convert/input_spec.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "nnferry/graph/error.h"

namespace nnferry {
namespace {

Dim parse_dim(std::string_view text) {
  while (text.starts_with(' ')) text.remove_prefix(1);
  while (text.ends_with(' ')) text.remove_suffix(1);
  if (text == "?" || text == "-1") return Dim::size();
  if (!text.empty() && (std::isalpha(static_cast<unsigned char>(text[0])) != 0 || text[0] == '_')) {
    return Dim::size(std::string(text));
  }
  std::int64_t size = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), size);
  if (error != std::errc() || end != text.data() + text.size() || size < 0) {
    fail("'{}' is neither a size nor a name", printable(text));
  }
  return size;
}

}  // namespace

InputSpec InputSpec::parse(std::string_view text) {
  InputSpec spec;
  if (std::ranges::count(text, ':') >= 2) {
    spec.dtype = dtype_from_name(text.substr(text.rfind(':') + 1));
    if (spec.dtype) text = text.substr(0, text.rfind(':'));
  }
  const std::size_t colon = text.rfind(':');
  if (colon == std::string_view::npos || colon == 0) {
    fail("'{}' is not of the form NAME:DIMS[:DTYPE], like image:batch,3,224,224", printable(text));
  }
  spec.name = text.substr(0, colon);
  const std::string_view dims = text.substr(colon + 1);
  for (std::size_t start = 0; !dims.empty() && start <= dims.size();) {
    const std::size_t end = std::min(dims.find(',', start), dims.size());
    spec.shape.push_back(parse_dim(dims.substr(start, end - start)));
    start = end + 1;
  }
  return spec;
}

}  // namespace nnferry
