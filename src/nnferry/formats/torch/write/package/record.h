#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "nnferry/graph/tensor.h"

namespace nnferry::pytorch {

/// The options of a conversion that decide what its package takes, gives and looks like.
struct RecordedOptions {
  Strings inputs;
  Strings outputs;
  std::string weights;  ///< Relative to the folder of the source's graph.
  bool dynamic_batch = false;
  bool flat = false;
  bool dequantize = false;
  Strings constants;
  bool lengths = false;
  std::string signature;
  bool channels_first = false;
};

/// How a package came to be. It is a comment on the last line of `__init__.py`, so that it outlasts new weights.
struct Record {
  RecordedOptions options;
  std::map<std::string, std::string> checksums;  ///< Of the files as they were written, by name.

  /// Empty for a package without one, or with one that is damaged.
  static std::optional<Record> read(const std::filesystem::path& package);
  /// `init` with the record after it. That holds the checksum of `init` too.
  [[nodiscard]] std::string appended_to(const std::string& init) const;
  /// Whether a file of the package is as it was written.
  [[nodiscard]] bool is_unchanged(const std::filesystem::path& file) const;
};

}  // namespace nnferry::pytorch
