#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace nnferry {

/// The file that the model file `model` refers to by `name`. Throws, calling it `what`, if it is missing or lies
/// outside the model's folder. Where the model is itself a link, as in Hugging Face's cache, the file may be a
/// link into the same folder as the model.
std::filesystem::path sibling_file(const std::filesystem::path& model, const std::string& name, std::string_view what);

}  // namespace nnferry
