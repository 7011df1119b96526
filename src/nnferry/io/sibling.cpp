#include "nnferry/io/sibling.h"

#include <algorithm>
#include <system_error>

#include "nnferry/graph/error.h"

namespace nnferry {

namespace fs = std::filesystem;

fs::path sibling_file(const fs::path& model, const std::string& name, std::string_view what) {
  const auto refuse = [&] { fail("its {} {} lies outside the model's folder", what, printable(name)); };
  const fs::path relative = fs::path(name).lexically_normal();
  if (name.empty() || name.find('\0') != std::string::npos) fail("its {} has no valid file name", what);
  if (relative.is_absolute() || *relative.begin() == "..") refuse();

  const fs::path folder = fs::canonical(fs::absolute(model).parent_path());
  const fs::path linked_folder = fs::weakly_canonical(fs::absolute(model)).parent_path();
  std::error_code error;
  fs::path file = fs::canonical(folder / relative, error);
  if (error) file = fs::canonical(linked_folder / relative, error);
  if (error) fail("its {} file {} is missing", what, printable((folder / relative).native()));

  const auto holds = [&](const fs::path& root) { return std::ranges::mismatch(root, file).in1 == root.end(); };
  if (!holds(folder) && !holds(linked_folder)) refuse();
  return file;
}

}  // namespace nnferry
