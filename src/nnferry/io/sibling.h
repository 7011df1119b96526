#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace nnferry {

/// The file that the model file `model` refers to by `name`. Throws, calling it `what`, if it is missing, is a Git LFS
/// pointer, or lies outside the model's folder. Two kinds of link may lead out of that: one into the same folder as the
/// model's own link, and one from a snapshot in Hugging Face's cache to that cache's blobs.
std::filesystem::path sibling_file(const std::filesystem::path& model, const std::string& name, std::string_view what);

}  // namespace nnferry
