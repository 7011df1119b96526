#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace nnferry {

/// The parts of `text` between any of the `separators`, without the empty ones.
std::vector<std::string> split(std::string_view text, std::string_view separators);

/// Takes one character off the front of UTF-8 `text`. Takes nothing, and is empty, where no valid one starts.
std::optional<char32_t> take_character(std::string_view& text);

/// Like `; did you mean 'a' or 'b'?`, with the names that are nearest to a mistyped one. Empty if none is near.
std::string suggest_names(std::string_view wrong, const std::vector<std::string>& names);

/// Like `12.3 MB`.
std::string readable_size(std::int64_t bytes);

/// A line for each row, indented by two spaces, with the columns lined up.
std::string tabulate(const std::vector<std::vector<std::string>>& rows);

/// `self_attn` for `SelfAttn`.
std::string snake_case(std::string_view type);
/// `SelfAttn` for `self_attn1`.
std::string camel_case(std::string_view name);

}  // namespace nnferry
