#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "nnferry/graph/diagnostics.h"
#include "nnferry/graph/model.h"
#include "nnferry/io/stream.h"

namespace nnferry::mxnet {

struct Checkpoint {
  std::string symbol;
  std::vector<Bytes> params;
};

/// Throws unless `OUT-symbol.json` and `OUT-0000.params` may be written.
void check_destination(const std::filesystem::path& out, bool force);

/// Runs the passes that the writer needs on `model`, and converts it. The result is of no use if anything is reported.
Checkpoint translate(Model& model, Diagnostics& diagnostics);

/// Writes both files, or neither. It never replaces one of `sources`.
void write_checkpoint(const Checkpoint& checkpoint, const std::filesystem::path& out, const Strings& sources,
                      bool force, const WriteProgress& progress);

}  // namespace nnferry::mxnet
