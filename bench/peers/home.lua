-- examples/user-home.yaml, in nginx. The locations under /shop/ are proxies, with each call's timeout.
local cjson = require("cjson")

---@type string
local user = ngx.var[1]
local profile, balance, coupons = ngx.location.capture_multi({
  { "/shop/users/" .. user },
  { "/shop/accounts/" .. user },
  { "/shop/coupons/" .. user },
})
if profile.status ~= ngx.HTTP_OK or balance.status ~= ngx.HTTP_OK then
  return ngx.exit(ngx.HTTP_BAD_GATEWAY)
end

---@type integer
local count = 0
if coupons.status == ngx.HTTP_OK then
  count = cjson.decode(coupons.body).count
else
  ngx.log(ngx.ERR, "the coupons fell back: ", coupons.status)
end

-- The profile is passed on as it came.
local page = '{"profile":' .. profile.body
  .. ',"balance":' .. cjson.encode(cjson.decode(balance.body).amount)
  .. ',"coupons":' .. cjson.encode(count) .. "}"
ngx.header.content_length = #page
ngx.print(page)
