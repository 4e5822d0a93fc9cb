# BFCL's multi-turn tasks, learnt from gpt-oss-120b's logs. Paths are relative to this file.
env:
  tasks: tasks.jsonl  # its `split` keeps the test tasks, and their logs, out of training
  logs: logs
  tools: tools.py
  files: [schemas.json, bfcl_eval]
  # Every tool takes the episode's state. These leave it as it is.
  read_only: [
    cat, diff, du, find, grep, ls, pwd, sort, tail, wc,
    absolute_value, add, divide, imperial_si_conversion, logarithm, max_value, mean, min_value, multiply, percentage,
    power, round_number, si_unit_conversion, square_root, standard_deviation, subtract, sum_values,
    get_message_stats, get_user_id, list_users, message_get_login_status, search_messages, view_messages_sent,
    get_ticket, get_user_tickets, ticket_get_login_status,
    filter_stocks_by_price, get_account_info, get_available_stocks, get_current_time, get_order_details,
    get_order_history, get_stock_info, get_symbol_by_name, get_transaction_history, get_watchlist, notify_price_change,
    trading_get_login_status,
    compute_exchange_rate, get_all_credit_cards, get_booking_history, get_budget_fiscal_year, get_credit_card_balance,
    get_nearest_airport_by_city, list_all_airports, retrieve_invoice, travel_get_login_status, get_flight_cost,
    verify_traveler_information,
    get_tweet, get_tweet_comments, get_user_stats, get_user_tweets, list_all_following, posting_get_login_status,
    search_tweets,
    check_tire_pressure, displayCarStatus, display_log, estimate_distance, estimate_drive_feasibility_by_mileage,
    find_nearest_tire_shop, gallon_to_liter, get_zipcode_based_on_city, liter_to_gallon,
  ]
score:
  method: function
  function: score.py
agent:
  max_steps: 21  # the authors' limit
student:
  model: ibm-granite/granite-4.0-350m
train:
  swaps: 4
  batch_size: 1
  learning_rate: 0.0002
compare:
  arms: [student-tuned, student-few-shot]
