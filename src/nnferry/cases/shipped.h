#pragma once

#include <string_view>
#include <vector>

namespace nnferry::cases {

/// The texts of `files/*.onnxtxt`, in the order of their names. The build embeds them.
std::vector<std::string_view> shipped_files();

}  // namespace nnferry::cases
