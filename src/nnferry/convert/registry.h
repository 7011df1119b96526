#pragma once

#include <functional>
#include <map>
#include <stdexcept>
#include <string>
#include <string_view>

#include "nnferry/graph/text.h"

namespace nnferry {

/// What is to be done with each of a format's operators, by name.
///
/// A format derives a class from it, and each file `ops/NAME.cpp` fills that in a function `add_NAME_ops`. The build
/// writes `add_all_ops`, which calls them all, so a new family needs no list changed.
template <typename Entry>
class Registry {
 public:
  using Table = std::map<std::string, Entry, std::less<>>;

  /// `names` are separated by spaces. One outside ONNX's default domain is `domain::Name`.
  void add(std::string_view names, const Entry& entry) {
    for (const std::string& name : split(names, " ")) {
      if (!table_.try_emplace(name, entry).second) throw std::logic_error(name + " is registered twice");
    }
  }

  /// Null if there is none.
  [[nodiscard]] const Entry* find(std::string_view name) const {
    const auto found = table_.find(name);
    return found == table_.end() ? nullptr : &found->second;
  }

  [[nodiscard]] const Table& all() const { return table_; }

 private:
  Table table_;
};

/// The one object of a format's class, which `add_all_ops` fills when it is first asked for.
template <typename Converters>
const Converters& registered() {
  static const Converters kAll = [] {
    Converters all;
    add_all_ops(all);
    return all;
  }();
  return kAll;
}

}  // namespace nnferry
