#pragma once

#include <filesystem>

#include "nnferry/io/stream.h"
#include "nnferry/torch/program.h"

namespace nnferry::pytorch {

/// Throws unless a package may be written at `out`: nothing is there, or `force` is set and a package of ours is.
void check_destination(const std::filesystem::path& out, bool force);

/// Writes the package `out`, wholly or not at all. In an existing package it replaces only our own files, and never
/// one of `sources`.
void write_package(const Program& program, const std::filesystem::path& out, const Strings& sources,
                   const WriteProgress& progress);

}  // namespace nnferry::pytorch
