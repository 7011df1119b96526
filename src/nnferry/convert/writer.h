#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "nnferry/convert/options.h"
#include "nnferry/graph/model.h"
#include "nnferry/io/file.h"
#include "nnferry/io/stream.h"

namespace nnferry {

/// Reads the source anew, with the inputs and outputs that these options ask for.
using Reload = std::function<Model(const Options&)>;

/// A model in a target's terms. Its weights have not been read.
struct Translation {
  std::vector<Problem> problems;
  /// Writes all of it, or leaves `out` as it was. Not to be called if there are problems.
  std::function<void(const std::filesystem::path& out, const WriteProgress& progress)> write;
};

/// Makes a format's files of a graph.
class Writer {
 public:
  Writer() = default;
  Writer(const Writer&) = delete;
  Writer& operator=(const Writer&) = delete;
  virtual ~Writer() = default;

  [[nodiscard]] virtual Target target() const = 0;
  /// The flags that apply to this target alone, of those that are given.
  [[nodiscard]] virtual Strings own_flags(const Options& /*options*/) const { return {}; }
  /// Throws `WrongUsage` for values that no model could meet.
  virtual void check_options(const Options& /*options*/) const {}

  /// Whether `translate` carries out `dequantize` itself. Otherwise it gets the float model.
  [[nodiscard]] virtual bool dequantizes() const { return false; }

  /// The ending by which an output's name asks for this target, if it is a single file.
  [[nodiscard]] virtual std::string_view extension() const { return {}; }
  /// Whether its output may have an ending that is known as some format's.
  [[nodiscard]] virtual bool may_end_in(std::string_view /*extension*/) const { return false; }
  /// How to ask for it, like `binary ONNX (-o STEM.onnx)`.
  [[nodiscard]] virtual std::string usage(std::string_view stem) const = 0;
  /// What it writes for `out`, the graph's file first.
  [[nodiscard]] virtual Paths files_of(const std::filesystem::path& out) const { return {out}; }
  /// Those again, for a result that is no single file, if `path` names one. For `verify`.
  [[nodiscard]] virtual Paths find_result(const std::filesystem::path& /*path*/) const { return {}; }
  /// Throws unless `out` may be written. It is asked before the model is read.
  virtual void check_destination(const std::filesystem::path& out, bool force) const = 0;

  /// Runs the passes that the target needs on `model`. The result may refer to it and to the options.
  virtual Translation translate(Model& model, const Options& options, const Reload& reload) const = 0;
  /// The problems that `translate` finds. Leaves `model` typed.
  virtual std::vector<Problem> inspect(Model& model, const Options& options, const Reload& reload) const {
    return translate(model, options, reload).problems;
  }
  /// The modules that it would make, if the target has any and takes the model.
  [[nodiscard]] virtual std::optional<ModuleReport> find_modules(Model& /*model*/, const Options& /*options*/) const {
    return std::nullopt;
  }
};

}  // namespace nnferry
