#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <unordered_set>
#include <vector>

#include "nnferry/graph/error.h"
#include "nnferry/graph/graph.h"

namespace nnferry {

/// Collects what stands in the way of a conversion, so that the user hears all of it at once.
class Diagnostics {
 public:
  /// Keeps only the first report on each source node: the later ones follow from it.
  void report(const Node& node, std::string reason, std::string advice = {});
  [[nodiscard]] bool has_report_on(const Node& node) const { return reported_.contains(node.origin.get()); }

  [[nodiscard]] std::size_t size() const { return reports_.size(); }
  [[nodiscard]] bool empty() const { return reports_.empty(); }
  /// Forgets all but the first `count` reports.
  void truncate(std::size_t count);

  /// The reports, with those that share an operator and a reason made into one.
  [[nodiscard]] std::vector<Problem> problems() const;

 private:
  struct Report {
    std::shared_ptr<const Origin> origin;
    std::string reason;
    std::string advice;
  };

  std::vector<Report> reports_;
  std::unordered_set<const Origin*> reported_;
};

}  // namespace nnferry
