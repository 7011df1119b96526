#include "nnferry/formats/torch/write/modules/crowding.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <deque>
#include <map>
#include <unordered_map>

#include "nnferry/formats/torch/write/python/rewrite.h"

namespace nnferry::pytorch::modules {
namespace {

using py::Expr;
using Kind = Expr::Kind;

std::string_view look_up(const std::map<std::string_view, std::string_view>& table, std::string_view key) {
  const auto found = table.find(key);
  return found == table.end() ? "" : found->second;
}

/// After the function or the module that makes it. Empty if that tells nothing.
std::string name_by_source(const Expr& value) {
  static const std::map<std::string_view, std::string_view> kResults{{"softmax", "scores"},
                                                                     {"sigmoid", "scores"},
                                                                     {"topk", "best"},
                                                                     {"argmax", "indices"},
                                                                     {"nonzero", "indices"},
                                                                     {"mean", "mean"},
                                                                     {"sum", "total"},
                                                                     {"amax", "largest"},
                                                                     {"amin", "smallest"},
                                                                     {"interpolate", "resized"},
                                                                     {"cat", "joined"},
                                                                     {"stack", "stacked"},
                                                                     {"split", "part"},
                                                                     {"chunk", "part"},
                                                                     {"unbind", "part"},
                                                                     {"max_pool2d", "pooled"},
                                                                     {"avg_pool2d", "pooled"},
                                                                     {"pad", "padded"},
                                                                     {"zeros", "zeros"},
                                                                     {"exp", "growth"},
                                                                     {"gather", "picked"},
                                                                     {"index_select", "picked"},
                                                                     {"where", "chosen"},
                                                                     {"non_max_suppression", "kept"},
                                                                     {"lstm", "state"},
                                                                     {"gru", "state"},
                                                                     {"backbone", "features"},
                                                                     {"neck", "level"},
                                                                     {"heads", "prediction"},
                                                                     {"<", "mask"},
                                                                     {">", "mask"},
                                                                     {"==", "mask"},
                                                                     {"<=", "mask"},
                                                                     {">=", "mask"},
                                                                     {"&", "mask"},
                                                                     {"|", "mask"},
                                                                     {"~", "mask"},
                                                                     {"!=", "mask"},
                                                                     {"full", "filled"},
                                                                     {"ones", "ones"},
                                                                     {"clamp", "clamped"},
                                                                     {"sqrt", "root"},
                                                                     {"cumsum", "running_total"},
                                                                     {"gather_nd", "picked"},
                                                                     {"scatter", "updated"},
                                                                     {"scatter_nd", "updated"},
                                                                     {"+", "total"},
                                                                     {"-", "difference"},
                                                                     {"*", "scaled"},
                                                                     {"/", "ratio"},
                                                                     {"@", "product"}};
  if (value.kind() == Kind::Binary || value.kind() == Kind::Unary) return std::string(look_up(kResults, value.text()));
  if (value.kind() == Kind::Subscript)
    return value.children()[0].variable() != nullptr ? "part" : name_by_source(value.children()[0]);
  if (value.kind() != Kind::Call) return "";
  const Expr* callee = value.children().data();
  const bool is_item = callee->kind() == Kind::Subscript;
  if (is_item) callee = callee->children().data();
  if (const std::string_view known = look_up(kResults, callee->text()); !known.empty()) return std::string(known);
  if (py::member_name(*callee)) {
    const std::string& member = callee->text();
    if (member.starts_with("quantize") && value.children().size() > 1) return name_by_source(value.children()[1]);
    const auto holds = [&](std::string_view kind) { return member.find(kind) != std::string::npos; };
    return is_item || std::ranges::any_of(
                          std::array{"conv", "fc", "norm", "block", "linear", "bn", "layer", "self", "stage", "reduce"},
                          holds)
               ? ""
               : member;
  }
  if (callee->kind() != Kind::Attribute) return "";
  const Expr& owner = callee->children()[0];
  return owner.kind() != Kind::Name    ? name_by_source(owner)
         : value.children().size() > 1 ? name_by_source(value.children()[1])
                                       : "";
}

struct Life {
  py::Variable* variable;
  std::size_t start;
  std::size_t end;
  std::string source;
  std::string use;

  [[nodiscard]] std::string name() const {
    if (use == "gate") return source == "scores" ? use : source.empty() ? "factor" : source;
    return !source.empty() ? source : !use.empty() ? use : "features";
  }
};

class Lives {
 public:
  Life* note(const Expr& part) {
    if (part.variable() == nullptr) return nullptr;
    Life*& life = by_variable_[part.variable()];
    if (life == nullptr) life = &lives_.emplace_back(Life{part.variable(), clock_});
    life->end = clock_;
    return life;
  }

  void survey(const py::Block& block) {
    for (const py::Statement& statement : block) {
      ++clock_;
      statement.value.walk([&](const Expr& part) {
        note(part);
        const std::string_view use = part.kind() == Kind::Binary && part.text() == "+"   ? "skip"
                                     : part.kind() == Kind::Binary && part.text() == "*" ? "gate"
                                     : part.kind() == Kind::List                         ? "branch"
                                     : statement.kind == py::Statement::Kind::Return && &part == &statement.value
                                         ? "output"
                                         : "";
        for (const Expr& operand : use.empty() ? py::Exprs() : part.children()) {
          if (Life* life = note(operand)) life->use = use;
        }
      });
      statement.target.walk([&](const Expr& part) {
        Life* life = note(part);
        if (life != nullptr && life->source.empty()) life->source = name_by_source(statement.value);
      });
      survey(statement.body);
      survey(statement.otherwise);
    }
  }

  /// In the order of their starts.
  std::deque<Life>& all() { return lives_; }

 private:
  std::size_t clock_ = 0;
  std::deque<Life> lives_;
  std::unordered_map<const py::Variable*, Life*> by_variable_;
};

}  // namespace

void name_outputs(const py::Block& body, const Strings& names) {
  constexpr std::size_t kLongest = 24;
  const py::Exprs& results = body.back().value.children();
  if (body.back().value.kind() != Kind::Tuple) return;
  for (std::size_t i = 0; i < std::min(names.size(), results.size()) && results[i].kind() != Kind::Starred; ++i) {
    const bool is_plain = names[i].size() <= kLongest && names[i].find_first_of("/:.") == std::string::npos &&
                          !names[i].empty() && std::isalpha(static_cast<unsigned char>(names[i][0])) != 0;
    if (is_plain && results[i].variable() != nullptr && results[i].variable()->holds_memory)
      results[i].variable()->hint = names[i];
  }
}

void name_crowded_variables(const py::Block& body, const py::Exprs& parameters) {
  Lives lives;
  for (const Expr& parameter : parameters) lives.note(parameter);
  lives.survey(body);
  std::multimap<std::size_t, Life*> alive;  // By their ends.
  for (Life& life : lives.all()) {
    if (!life.variable->hint.empty() || !life.variable->name.empty() || !life.variable->holds_memory) continue;
    alive.erase(alive.begin(), alive.upper_bound(life.start));
    alive.emplace(std::max(life.end, life.start + 1), &life);
    if (alive.size() <= 2) continue;
    auto longest = std::prev(alive.end());
    // The main input stays `x`.
    if (!parameters.empty() && longest->second->variable == parameters[0].variable()) --longest;
    const Life& chosen = *longest->second;
    chosen.variable->hint = chosen.name();
    alive.erase(longest);
  }
}

}  // namespace nnferry::pytorch::modules
