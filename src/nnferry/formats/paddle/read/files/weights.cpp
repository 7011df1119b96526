#include "nnferry/formats/paddle/read/files/weights.h"

#include <algorithm>

#include "nnferry/io/file.h"
#include "nnferry/io/sibling.h"

namespace nnferry::paddle {
namespace {

namespace fs = std::filesystem;

/// By name, which is the order of a combined file's records.
using Declarations = std::map<std::string, Type>;

/// Reads one file's records in turn, and leaves their data where it is.
class Records {
 public:
  explicit Records(const fs::path& path)
      : bytes_(file_bytes(path)), file_(File::open(path)), name_(printable(path.string())) {}

  Tensor next(const std::string& parameter, const Type& declared) {
    parameter_ = printable(parameter);
    if (left() == 0) mismatch(fmt::format("it ends before the record of {}", parameter_));
    expect(number<std::uint32_t>() == 0);
    const auto levels = number<std::uint64_t>();
    constexpr std::uint64_t kMostLevels = 64;
    expect(levels <= kMostLevels);
    for (std::uint64_t level = 0; level < levels; ++level) skip(number<std::int64_t>());
    expect(number<std::uint32_t>() == 0);
    const Type type = description();
    const std::optional<Ints> dims = type.static_dims();
    expect(dims && type.dtype != DType::Undefined);
    if (!fits(type, declared)) {
      mismatch(fmt::format("the program declares {} as {}, but its record is {}", parameter_, declared.to_string(),
                           type.to_string()));
    }
    const std::int64_t size = byte_count(type.dtype, element_count(dims.value()));
    return {type.dtype, dims.value(), slice_bytes(bytes_, skip(size), size)};
  }

  void finish() const {
    if (left() > 0) mismatch(fmt::format("{} bytes follow the record of the program's last parameter", left()));
  }

 private:
  /// Paddle 2.5 made scalars 0-D, and programs from around then declare them either way.
  static bool fits(const Type& actual, const Type& declared) {
    // The quantization tools store a weight as int8, and leave its declaration as it was.
    const bool is_quantized = actual.dtype == DType::Int8 && declared.dtype == DType::Float32;
    if ((actual.dtype != declared.dtype && !is_quantized) || !actual.shape || !declared.shape) return false;
    if (actual.rank() != declared.rank())
      return actual.shape->size() + declared.shape->size() == 1 && product(*actual.shape) == product(*declared.shape);
    return std::ranges::equal(*actual.shape, *declared.shape,
                              [](const Dim& a, const Dim& b) { return !b.is_static() || a == b; });
  }

  [[nodiscard]] std::int64_t left() const { return bytes_->size() - offset_; }

  [[noreturn]] void mismatch(const std::string& detail) const {
    fail("the weights {} do not match the program: {}; the two files must come from the same export", name_, detail);
  }

  void expect(bool holds) const {
    if (!holds) fail("{} is damaged, or no Paddle weight file: the record of {} is invalid", name_, parameter_);
  }

  /// Returns where the bytes start.
  std::int64_t skip(std::int64_t size) {
    expect(size >= 0);
    if (size > left())
      fail("the weights {} are truncated: the record of {} lacks {} bytes", name_, parameter_, size - left());
    offset_ += size;
    return offset_ - size;
  }

  template <typename Number>
  Number number() {
    Number value = 0;
    file_.read(skip(sizeof(Number)), std::as_writable_bytes(std::span(&value, 1)));
    return value;
  }

  Type description() {
    constexpr std::uint32_t kLongest = 1024;
    const auto size = number<std::uint32_t>();
    expect(size <= kLongest);
    std::string message(size, '\0');
    file_.read(skip(size), std::as_writable_bytes(std::span(message)));
    try {
      return parse_tensor_description(message);
    } catch (const Error&) {
      return {};
    }
  }

  Bytes bytes_;
  File file_;
  std::string name_;
  std::string parameter_;
  std::int64_t offset_ = 0;
};

Weights read_combined(const fs::path& path, const Declarations& declarations) {
  if (is_training_checkpoint(path))
    fail("{} holds training weights, which do not pair with a program; {}", printable(path.string()), kExportAdvice);
  Weights weights{.files = {path.string()}};
  Records records(path);
  for (const auto& [name, declared] : declarations) weights.tensors.emplace(name, records.next(name, declared));
  records.finish();
  return weights;
}

/// The files lie beside `neighbour`.
Weights read_separate(const fs::path& neighbour, const Declarations& declarations) {
  Weights weights;
  for (const auto& [name, declared] : declarations) {
    Records records(weights.files.emplace_back(sibling_file(neighbour, name, "weight").string()));
    weights.tensors.emplace(name, records.next(name, declared));
    records.finish();
  }
  return weights;
}

bool is_present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored) && !fs::is_directory(path, ignored);
}

/// The names of the folder's files with this extension, sorted.
Strings files_with(const fs::path& folder, std::string_view extension) {
  Strings names;
  for (const fs::path& file : files_at(folder)) {
    if (file.extension() == extension) names.push_back(file.filename().string());
  }
  return names;
}

Weights read_beside(const fs::path& program, const Declarations& declarations) {
  const fs::path folder = fs::absolute(program).parent_path();
  const std::string stem = program.stem().string();
  const auto combined = [&](const std::string& name) {
    return read_combined(sibling_file(program, name, "weight"), declarations);
  };
  if (is_present(folder / (stem + ".pdiparams"))) return combined(stem + ".pdiparams");
  const auto has_own_file = [&](const auto& entry) {
    return is_present(folder / fs::path(entry.first).relative_path());
  };
  if (std::ranges::any_of(declarations, has_own_file)) return read_separate(program, declarations);
  for (const std::string& name : Strings{"__params__", "params", stem + ".params"}) {
    if (is_present(folder / name)) return combined(name);
  }
  // A lone file under another name counts, unless it has a program of its own.
  if (const Strings others = files_with(folder, ".pdiparams"); others.size() == 1) {
    fs::path other = folder / others.front();
    if (!is_present(other.replace_extension(".pdmodel")) && !is_present(other.replace_extension(".json")))
      return combined(others.front());
  }
  const Strings checkpoints = files_with(folder, ".pdparams");
  if (checkpoints.size() == 1 && !is_training_checkpoint(folder / checkpoints.front()))
    return combined(checkpoints.front());
  fail("its weight file {} is missing: the program declares {} parameters; {}",
       printable((program.parent_path() / (stem + ".pdiparams")).string()), declarations.size(),
       checkpoints.empty() ? std::string("put the weights beside it, or name them with --weights")
                           : fmt::format("{} holds training weights, which will not do; {}",
                                         printable(checkpoints.front()), kExportAdvice));
}

}  // namespace

Weights read_weights(const Program& program, const fs::path& path, const std::optional<fs::path>& given) {
  Declarations declarations;
  for (const VariableId id : program.parameters) {
    const Variable& parameter = program.variables[id];
    if (parameter.types.size() != 1 || !parameter.types.front().is_tensor())
      fail("its parameter {} is not a dense tensor", printable(parameter.name));
    declarations.emplace(parameter.name, parameter.types.front());
  }
  std::error_code ignored;
  if (given && !fs::exists(*given, ignored)) fail("its weight file {} is missing", printable(given->string()));
  if (given)
    return fs::is_directory(*given) ? read_separate(*given / path.filename(), declarations)
                                    : read_combined(*given, declarations);
  return declarations.empty() ? Weights() : read_beside(path, declarations);
}

bool starts_like_weights(std::string_view head) {
  constexpr std::size_t kZeros = 16;  // Two versions, and the number of LoD levels.
  return head.size() > kZeros + 5 && head.find_first_not_of('\0') == kZeros &&
         head.substr(kZeros + 1, 4) == std::string_view("\0\0\0\x08", 4);
}

bool is_training_checkpoint(const fs::path& path) {
  const Bytes bytes = file_bytes(path);
  const std::int64_t size = std::min<std::int64_t>(bytes->size(), 1 << 16);
  const std::string head = slice_bytes(bytes, 0, size)->read_all();
  if (head.size() < 2 || head[0] != '\x80' || head[1] < 2 || head[1] > 5) return false;
  return path.extension() == ".pdparams" || path.extension() == ".pdopt" ||
         slice_bytes(bytes, bytes->size() - size, size)->read_all().find("StructuredToParameterName@@") !=
             std::string::npos;
}

}  // namespace nnferry::paddle
