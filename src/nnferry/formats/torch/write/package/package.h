#pragma once

#include <filesystem>

#include "nnferry/formats/torch/write/package/record.h"
#include "nnferry/formats/torch/write/program.h"
#include "nnferry/io/stream.h"

namespace nnferry::pytorch {

/// Throws unless a package may be written at `out`: nothing is there, or `force` is set and a package of ours is.
void check_destination(const std::filesystem::path& out, bool force);

struct Destination {
  bool force;
  Strings sources;  ///< These files are never replaced.
  RecordedOptions options;
};

/// Writes the package `out`, wholly or not at all. In an existing package it replaces only our own files. Those that
/// were changed since they were written stay under other names, which it returns.
std::vector<std::filesystem::path> write_package(const Program& program, const std::filesystem::path& out,
                                                 const Destination& destination, const WriteProgress& progress);

}  // namespace nnferry::pytorch
