#pragma once

#include <algorithm>

namespace convserve {

// Start-time fair queuing. Each flow has an account of the service that it has had, and the flow
// with the least goes next. One that was idle starts level with the last that was served, so it
// cannot save up.
class FairShares {
 public:
  struct Account {
    double served = 0;
  };

  double position(const Account& account) const { return std::max(account.served, level_); }
  // Its turn begins.
  void serve(Account& account) { level_ = account.served = position(account); }
  // Whether forgetting it would change nothing.
  bool is_settled(const Account& account) const { return account.served <= level_; }

 private:
  double level_ = 0;
};

}  // namespace convserve
