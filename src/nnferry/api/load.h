#pragma once

#include <filesystem>

#include "nnferry/api/formats.h"

namespace nnferry {

/// A model's own file, and its format.
struct Source {
  std::filesystem::path file;
  const Format* format;

  [[nodiscard]] Model read(const ReadOptions& options = {}) const;
};

/// The model in a file or folder, whose format is recognised by content. What is no model is named for what it is.
Source find_source(const std::filesystem::path& path);

/// What the readers need of the options.
ReadOptions read_options(const Options& options);

}  // namespace nnferry
