-- Decides the calls one by one, each all or nothing. contended has the usage of
-- the keys that may lack room; the others are known to have enough. Returns what
-- to admit and what is owed for each key, and the numbers of the checks that were over.
local function decideCalls(checks, contended)
  -- A call is a run of checks. LAST is added to the role of its last one.
  local CHECK, CHECK_SIZE = '<HBBHdd', 22 -- key, action, role, descriptor, amount, room
  local REQUIRED, QUOTA, LAST = 0, 1, 128

  local spent, owes, unfit = {}, {}, {}
  local spentBefore, owedBefore = {}, {} -- by check

  local function check(n)
    return unpack(CHECK, checks, (n - 1) * CHECK_SIZE + 1)
  end

  local function charge(k, action, amount, admitted)
    if action == COUNT or admitted and action < REFUND then
      spent[k] = (spent[k] or 0) + amount
    elseif action == REPORT then
      owes[k] = (owes[k] or 0) + amount
    end
  end

  -- Charges a call again, now that it is known which of its descriptors are over.
  local function reconsider(first, last, over)
    local refused, hasQuota, quotaLeft = false, false, false
    for n = last, first, -1 do
      local k, _, role, descriptor = check(n)
      spent[k], owes[k], role = spentBefore[n], owedBefore[n], role % LAST
      refused = refused or role == REQUIRED and over[descriptor]
      hasQuota, quotaLeft = hasQuota or role == QUOTA, quotaLeft or role == QUOTA and not over[descriptor]
    end
    refused = refused or hasQuota and not quotaLeft
    for n = first, last do
      local k, action, _, descriptor, amount = check(n)
      charge(k, action, amount, not (refused or over[descriptor]))
    end
  end

  local first, over = 1, nil
  for n = 1, #checks / CHECK_SIZE do
    local k, action, role, descriptor, amount, room = check(n)
    local usage, fits = action < REFUND and contended[k], true
    spentBefore[n], owedBefore[n] = spent[k], owes[k]
    if usage then
      local owed = action == REPORT and 0 or min(usage.owed + (owes[k] or 0), usage.mostOwed)
      fits = usage.admitted + (spent[k] or 0) + owed <= room
    end
    charge(k, action, amount, fits)
    if not fits then
      over = over or {}
      unfit[#unfit + 1], over[descriptor] = n, true
    end
    if role >= LAST then
      if over and n > first then
        reconsider(first, n, over)
      end
      first, over = n + 1, nil
    end
  end
  return spent, owes, unfit
end
