#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace nnferry {

/// The parts of `text` between any of the `separators`, without the empty ones.
std::vector<std::string> split(std::string_view text, std::string_view separators);

/// Takes one character off the front of UTF-8 `text`. Takes nothing, and is empty, where no valid one starts.
std::optional<char32_t> take_character(std::string_view& text);

/// `self_attn` for `SelfAttn`.
std::string snake_case(std::string_view type);
/// `SelfAttn` for `self_attn1`.
std::string camel_case(std::string_view name);

}  // namespace nnferry
