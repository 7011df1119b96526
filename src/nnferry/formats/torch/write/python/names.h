#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>

namespace nnferry::py {

bool is_keyword(std::string_view text);

/// Makes identifiers out of any text. Each is new in its namespace, and hides nothing that generated code uses.
class Names {
 public:
  static Names for_locals();
  /// For the attributes of an `nn.Module`.
  static Names for_attributes();

  /// As close to `hint` as is safe. `fallback` starts the name if the hint cannot.
  std::string fresh(std::string_view hint, std::string_view fallback);
  /// Takes just this name, if it is safe and new. Unlike a fresh one, it may start or end with an underscore.
  bool claim(const std::string& name);
  [[nodiscard]] bool is_taken(const std::string& name) const {
    return reserved_->contains(name) || taken_.contains(name);
  }

 private:
  using Words = std::unordered_set<std::string>;
  explicit Names(const Words& reserved) : reserved_(&reserved) {}

  const Words* reserved_;
  Words taken_;
  std::unordered_map<std::string, int> last_suffix_;
};

}  // namespace nnferry::py
