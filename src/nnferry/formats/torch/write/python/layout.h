#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace nnferry::py {

inline constexpr std::size_t kLineWidth = 88;
inline constexpr std::size_t kIndent = 4;

/// One logical line of Python, with the places where it may break. A group that does not fit breaks at all of its own
/// places, and leaves it to the groups inside it whether they do.
class Layout {
 public:
  enum class Mark : std::uint8_t {
    Open,  ///< Starts a group.
    Close,
    Break,    ///< Takes the place of a space, if one follows.
    Indent,   ///< A break to one level further in.
    Outdent,  ///< And one back.
    // Characters that only a broken group has.
    Comma,
    Left,
    Right,
    Space,
  };

  Layout& operator<<(std::string_view text);
  Layout& operator<<(Mark mark);

  /// The line as it is if nothing breaks.
  [[nodiscard]] const std::string& text() const { return text_; }
  /// Whether, with each bracket broken, all fits that lies in no more than `depth` of them.
  [[nodiscard]] bool outline_fits(std::size_t indent, std::size_t depth) const;
  /// Appends the lines, each with its end.
  void print(std::size_t indent, std::string& out) const;

 private:
  struct Place {
    Mark mark;
    std::size_t offset;
    std::size_t close = 0;  ///< Of a group that starts here.
  };

  /// The width of the group that starts at this place, and of what follows it before the next chance to break.
  [[nodiscard]] std::size_t width_from(std::size_t open) const;

  std::string text_;
  std::vector<Place> places_;
  std::vector<std::size_t> open_;
};

}  // namespace nnferry::py
