#pragma once

#include <memory>
#include <utility>

#include "nnferry/graph/graph.h"

namespace nnferry {

/// A nested graph that ends its uses of outer values if no node takes it.
class DraftGraph {
 public:
  explicit DraftGraph(std::shared_ptr<Graph> graph = std::make_shared<Graph>()) : graph_(std::move(graph)) {}
  DraftGraph(const DraftGraph&) = delete;
  DraftGraph& operator=(const DraftGraph&) = delete;
  ~DraftGraph() {
    if (graph_.use_count() == 1) graph_->unlink();
  }
  [[nodiscard]] const std::shared_ptr<Graph>& graph() const { return graph_; }

 private:
  std::shared_ptr<Graph> graph_;
};

}  // namespace nnferry
